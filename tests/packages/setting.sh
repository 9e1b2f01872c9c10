# shellcheck shell=bash
# Enters an empty folder outside the checkout, with a user's project in consumer/.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/packages/consumer" .
cp "$root"/mpi_examples/{allreduce.cc,faster_gloo.cc,from_c.c,from_fortran.f90} consumer

on_ranks() { "$root/scripts/run-ranks" --mpi "$@"; }
sums() { on_ranks 3 "$@" | grep -F '1 + ... + 3 = 6'; }
fail() { echo "$1" && exit 1; }
