#!/bin/bash
# Under the preload $1, runs a program of another MPI, whose compiler is $2 and whose launcher is $3.
# The preload must say $4, and do no harm.
set -euo pipefail
if ! command -v "$2" >/dev/null; then
  echo "skipped: $2 is not installed"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$2" "$(dirname "$0")/reported.c" -o "$work/program" -Wl,-rpath,"$(dirname "$(command -v "$2")")/../lib"
output=$("$3" -n 2 env LD_PRELOAD="$1" "$work/program" 2>&1 | tee -a /dev/stderr)
grep -q "$4" <<<"$output"
grep -qx 'result 16' <<<"$output"
