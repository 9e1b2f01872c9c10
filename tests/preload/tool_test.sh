#!/bin/bash
# Runs the program $3 under the preload $1 and the tool $2, in both orders. Then runs $4, which has
# the tool built in.
set -euo pipefail
preload=$1 tool=$2
check() {
  output=$("$(dirname "$0")/../../scripts/run-ranks" --mpi 2 timeout 60 env ALLFOLD_REPORT=1 \
    LD_PRELOAD="$1" "$2" 2>&1 | tee -a /dev/stderr)
  for line in 'result 16' 'the tool saw MPI_'{Init,Wait,Bcast,Finalize}; do
    (($(grep -cx "$line" <<<"$output") >= 2)) || { echo "missing: $line" && exit 1; }
  done
  for name in Iallreduce Bcast; do
    grep -qE "^MPI_$name +2 .* taken$" <<<"$output" || { echo "MPI_$name was not taken" && exit 1; }
  done
}

check "$preload:$tool" "$3"
check "$tool:$preload" "$3"
check "$preload" "$4"
