#!/bin/bash
# Builds and runs the benchmark with each engine alone.
set -euo pipefail
cd "$(dirname "$0")/../.."

build() {
  cmake -S . -B build-engines -G Ninja -DALLFOLD_WERROR=ON -DALLFOLD_CUDA=OFF -DALLFOLD_BENCH=ON "$@"
  cmake --build build-engines --parallel "$(nproc)" --target allfold-bench
}
bench=(build-engines/bin/allfold-bench --sizes 64K --turns 1)

build -DALLFOLD_GLOO=OFF -DALLFOLD_MPI=ON
scripts/run-ranks --mpi 2 "${bench[@]}" | tee -a /dev/stderr | grep '^ *65536 '

build -DALLFOLD_GLOO=ON -DALLFOLD_MPI=OFF
# shellcheck disable=SC2016 # The ranks' shells expand these.
scripts/run-ranks 2 sh -c '"$@" --store "$STORE" --interface "$INTERFACE"' sh "${bench[@]}" |
  tee -a /dev/stderr | grep '^ *65536 '
