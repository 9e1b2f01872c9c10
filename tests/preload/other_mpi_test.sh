#!/bin/bash
# Runs a program of MPICH's under the preload $1, which was built for Open MPI.
set -euo pipefail
if ! command -v mpicc.mpich >/dev/null; then
  echo "skipped: MPICH is not installed"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mpicc.mpich "$(dirname "$0")/reported.c" -o "$work/program"
output=$(mpiexec.mpich -n 2 env LD_PRELOAD="$1" "$work/program" 2>&1 | tee -a /dev/stderr)
grep -q 'built for Open MPI, but the program uses another MPI, MPICH' <<<"$output"
grep -qx 'result 16' <<<"$output"
