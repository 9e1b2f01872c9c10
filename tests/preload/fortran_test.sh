#!/bin/bash
# Runs the Fortran program $2, which checks its own results, and checks that the preload $1 took its
# calls.
set -euo pipefail
output=$("$(dirname "$0")/../../scripts/run-ranks" --mpi 3 env LD_PRELOAD="$1" ALLFOLD_REPORT=1 "$2" 2>&1 |
  tee -a /dev/stderr)
for name in Allreduce Iallreduce Reduce Reduce_scatter Reduce_scatter_block Bcast Allgather \
  Allgatherv Alltoall Alltoallv Gather Gatherv Scatter Scatterv Barrier; do
  grep -qE "^MPI_$name .* taken$" <<<"$output" || { echo "MPI_$name was not taken" && exit 1; }
done
[[ $(grep 'passed on' <<<"$output" | cut -d' ' -f1 | xargs) == 'MPI_Alltoallw MPI_Scan' ]]
