#!/bin/bash
# Builds a program that gets allfold's last commit with FetchContent.
# shellcheck source=tests/packages/setting.sh
source "$(dirname "$0")/setting.sh"

cmake -S consumer -B build -G Ninja -DREPOSITORY="file://$root" \
  -DREVISION="$(git -C "$root" rev-parse HEAD)"
cmake --build build --parallel 2
sums build/app
