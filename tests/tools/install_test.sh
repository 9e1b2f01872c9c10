#!/bin/bash
# Installs the build folder $1, moves the result, and builds and runs programs against it.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
run_ranks=$here/../../scripts/run-ranks
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/first"
mv "$work/first" "$work/prefix"
cmake -S "$here/consumer" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix;${2-}"
cmake --build "$work/build" --parallel 2
"$run_ranks" --mpi 3 "$work/build/with_mpi" | grep -F '1 + ... + 3 = 6'
"$run_ranks" --mpi 2 "$work/build/with_gloo"
"$run_ranks" --mpi 2 "$work/prefix/bin/allfold-bench" -e 8 --turns 1

links() { readelf --dynamic "$work"/prefix/lib*/"$1" | grep NEEDED | grep -E "$2"; }
if links liballfold.so 'gloo|mpi' || links liballfold_mpi.so gloo || links liballfold_gloo.so mpi; then
  echo "a library links an engine that is not its own"
  exit 1
fi
