#!/bin/bash
# Compiles and checks each file on its own. Together, one file's includes may hide what another lacks,
# and a few of clang-tidy's checks do not apply.
set -euo pipefail
cd "$(dirname "$0")/../.."

scripts/setup-lint
cmake -S . -B build-separate -G Ninja -DALLFOLD_UNITY_BUILD=OFF -DALLFOLD_WERROR=ON -DALLFOLD_CUDA=OFF
cmake --build build-separate --parallel "$(nproc)"
BUILD=build-separate scripts/lint
