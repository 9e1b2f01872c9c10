#!/bin/bash
# Runs the HPC Challenge suite, which checks its own results, with the library $1 preloaded.
set -euo pipefail
run_ranks=$(dirname "$(realpath "$0")")/../../scripts/run-ranks
input=/usr/share/doc/hpcc/examples/_hpccinf.txt
if ! command -v hpcc >/dev/null || [[ ! -f $input ]]; then
  echo "skipped: Debian's hpcc is not installed"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cp "$input" hpccinf.txt
"$run_ranks" --mpi 4 env LD_PRELOAD="$1" ALLFOLD_LOG=1 hpcc 2>&1 | tee log
grep -q '^allfold: rank 0: 4 ranks' log
grep -x Success=1 hpccoutf.txt
if grep -E 'FAILED|_Errors=[1-9]' hpccoutf.txt; then
  exit 1
fi
