#!/bin/bash
# Checks the report that the preload $1 gives of the program $2. $3 is Python, and $4 is MPI.
# shellcheck disable=SC2016
set -euo pipefail
preload=$1 program=$2
run() {
  output=$("$(dirname "$0")/../../scripts/run-ranks" --mpi 2 env LD_PRELOAD="$preload" "$@" 2>&1 |
    tee -a /dev/stderr)
}
has() { [[ $(grep -cE "$1" <<<"$output") == "${2-1}" ]] || { echo "wrong count of: $1" && exit 1; }; }

run ALLFOLD_REPORT=' Yes ' "$program"
has '^result 16$' 2
has 'summed over 2 ranks'
has '^MPI_Allreduce +6 +480 +[0-9.]+ +[0-9.]+ +[0-9.]+ +rank [01]  taken$'
has '^MPI_Allreduce +2 +32 +[0-9.]+ +[0-9.]+ +[0-9.]+ +rank [01]  passed on: no kernel'
has '^MPI_Iallreduce +2 +16 +[0-9.]+ +[0-9.]+ +- +-  taken$'
has '^MPI_Bcast +2 +80 +[0-9.]+ +[0-9.]+ +[0-9.]+ +rank [01]  taken$'
has '^MPI_Barrier +2 +0 +[0-9.]+ +[0-9.]+ +- +-  passed on: a single rank'
has '^MPI_Scan +2 +16 +[0-9.]+ +[0-9.]+ +- +-  passed on: allfold does not have'
has '^taken: [0-9.]+% of the time in collectives, which is [0-9.]+% of the wall time'

# One rank sleeps for a second, while the other waits.
run ALLFOLD_REPORT=1 "$program" late
has '^MPI_Ialltoall +2 +16 +(0\.[5-9]|[1-9])[0-9.]+ +[1-9][0-9.]+ +- +-  passed on: allfold does not have'
has '^MPI_Barrier +2 +0 +[0-9.]+ +[0-9.]+ +(9[0-9]|100)[.][0-9] +rank 1  taken$'
has '^waiting for a late rank: [0-9.]+% of the time in collectives, most of all for rank 1$'
has '^taken: 100' 0

run ALLFOLD_REPORT=1 "$3" -c 'import ctypes, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
sys.exit(mpi.MPI_Init(None, None) or mpi.MPI_Finalize())' "$4"
has 'no collective call was seen'

run "$program"
has 'MPI_|allfold' 0

# A launcher may pass the variable to its own host alone.
run sh -c 'ALLFOLD_REPORT=$((1 - ${OMPI_COMM_WORLD_RANK-$PMI_RANK})) exec "$0"' "$program"
has 'of rank 0'
has '^MPI_Allreduce +3 +240 '
run sh -c 'ALLFOLD_REPORT=$((1 - ${OMPI_COMM_WORLD_RANK-$PMI_RANK})) exec "$0" alone' "$program"
has 'of rank 0'
