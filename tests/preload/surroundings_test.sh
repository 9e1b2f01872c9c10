#!/bin/bash
# Runs the program $2 with the preload $1 on some ranks only, and $3 in little address space.
# shellcheck disable=SC2016
set -euo pipefail
run_ranks=("$(dirname "$0")/../../scripts/run-ranks" --mpi)

if output=$("${run_ranks[@]}" 2 timeout 60 sh -c \
  '[ "${OMPI_COMM_WORLD_RANK-$PMI_RANK}" = 1 ] || export LD_PRELOAD=$0; ALLFOLD_TIMEOUT=1 exec "$1"' \
  "$1" "$2" 2>&1); then
  echo "the job went on: $output" && exit 1
fi
grep 'some ranks seem to lack LD_PRELOAD.*rank 1' <<<"$output" || { echo "$output" && exit 1; }

"${run_ranks[@]}" 8 sh -c 'ulimit -v 512000 && LD_PRELOAD=$0 exec "$1"' "$1" "$3"
