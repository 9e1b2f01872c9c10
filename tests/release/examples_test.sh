#!/bin/bash
# Builds the released examples against an installation of the build folder $1, and runs them.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
commit=$(<"$root/tests/release/commit")
if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "skipped: this copy has no git history with the released commit, $commit"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git -C "$root" archive "$commit" mpi_examples | tar -x

cmake --install "$1" --prefix prefix >/dev/null
cmake -S "$root/tests/release/consumer" -B build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix;${2-}" \
  -DEXAMPLES="$work/mpi_examples"
cmake --build build --parallel 2

for example in build/examples/example_*; do
  "$root/tests/tools/run_example.sh" "$work/$example"
done
"$root/scripts/run-ranks" --mpi 2 prefix/bin/allfold-bench --sizes 64K --turns 1 -p none \
  --reducers build/examples/libexample_reducers.so -o lambda-sum,arg-max
