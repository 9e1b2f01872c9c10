#!/bin/bash
# Builds the released examples against an installation of the build folder $2, and runs them. $1 is
# `source` for today's headers, or `binary` for the released ones.
# shellcheck source=tests/release/checkout.sh
source "$(dirname "$0")/checkout.sh"

headers=
[[ $1 == source ]] || headers=$work/release/include
cmake --install "$2" --prefix prefix >/dev/null
cmake -S "$root/tests/release/consumer" -B build -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix;${3-}" \
  -DEXAMPLES="$work/release/mpi_examples" -DHEADERS="$headers"
cmake --build build --parallel 2

for example in build/examples/example_*; do
  "$root/tests/tools/run_example.sh" "$work/$example"
done
"$root/scripts/run-ranks" --mpi 2 prefix/bin/allfold-bench --sizes 64K --turns 1 -p none \
  --reducers build/examples/libexample_reducers.so -o lambda-sum,arg-max
