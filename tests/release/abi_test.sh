#!/bin/bash
# Builds the last release and today's libraries. abidiff must find nothing that would break a
# program, unless the soname has changed, and a job that mixes the two must work or say why not.
# shellcheck source=tests/release/checkout.sh
source "$(dirname "$0")/checkout.sh"
"$root/scripts/setup" abigail-tools

build() {
  cmake -S "$1" -B "$2" -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-g -DALLFOLD_TESTS=OFF \
    -DALLFOLD_BENCH=OFF -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_FLAGS=-g
  cmake --build "$2" --parallel 2
}
build release old
build "$root" new

for library in old/lib/liballfold*.so.?; do
  if [[ ! -e new/lib/${library##*/} ]]; then
    echo "${library##*/} has a new soname"
    continue
  fi
  abidiff --no-added-syms --suppressions "$root/tests/release/private.abignore" \
    --headers-dir1 release/include --headers-dir2 "$root/include" "$library" "new/lib/${library##*/}"
done

# The first rank runs the release.
# shellcheck disable=SC2016
mixed='[ "$OMPI_COMM_WORLD_RANK" = 0 ] && version=old || version=new; exec $version/bin/example_allreduce'
output=$("$root/scripts/run-ranks" --mpi 3 sh -c "$mixed" 2>&1) || true
grep -E '3 = 6$|disagree on the protocol version of allfold: rank 0 has' <<<"$output"
