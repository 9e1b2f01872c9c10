#!/bin/bash
# Runs clang-tidy with its static analyser, on all code.
set -euo pipefail
cd "$(dirname "$0")/../.."

scripts/setup-lint
scripts/lint --full
scripts/build-python
scripts/lint-python --full
