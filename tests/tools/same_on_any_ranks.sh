#!/bin/bash
# Checks that an MPI example succeeds and prints the same on 1 to 7 ranks.
set -euo pipefail
run_ranks=$(dirname "$0")/../../scripts/run-ranks

expected=$("$run_ranks" --mpi 1 "$1" | tee /dev/stderr)
[[ -n $expected ]]
for ranks in {2..7}; do
  "$run_ranks" --mpi "$ranks" "$1" | diff - <(echo "$expected")
done
