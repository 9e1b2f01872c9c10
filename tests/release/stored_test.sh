#!/bin/bash
# The results that the released benchmark stored must still become a picture, with every series.
set -euo pipefail
cd "$(dirname "$0")"
picture=$(mktemp --suffix .svg)
trap 'rm -f "$picture"' EXIT

../../scripts/plot.py times.json accuracy.json -o "$picture"
for words in 'allreduce, float32 sum, 2 ranks' 'over Gloo' 'over MPI' 'bucket size'; do
  grep -q "$words" "$picture" || { echo "the picture lacks: $words" && exit 1; }
done
