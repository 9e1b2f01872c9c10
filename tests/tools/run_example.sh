#!/bin/bash
# Runs an example on three ranks. Most check their own results; the others must print theirs.
set -euo pipefail
run_ranks=$(dirname "$0")/../../scripts/run-ranks

launcher=(--mpi)
expected=
case $1 in
  */example_allreduce) expected='1 + ... + 3 = 6' ;;
  */example_from_*) expected='sum 6, range 0 to 2, exact sum 3' ;;
  */example_recover) launcher=() expected='step 3: 2 workers' ;;
esac
output=$("$run_ranks" "${launcher[@]}" 3 "$1" | tee /dev/stderr)
[[ -z $expected ]] || grep -qFx "$expected" <<<"$output"
