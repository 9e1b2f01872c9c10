# shellcheck shell=bash
# Enters an empty folder outside the checkout, with the last release's files in release/.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
commit=$(<"$root/tests/release/commit")
if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "skipped: this copy has no git history with the released commit, $commit"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git -C "$root" archive --prefix=release/ "$commit" | tar -x
