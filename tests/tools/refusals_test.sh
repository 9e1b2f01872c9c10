#!/bin/bash
# Programs that must not compile, and setups that cannot work, each end in one clear message. $1 is
# the C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/../.."
compiler=$1

# Takes the words of the one error, and the compiler's flags. The source is on standard input.
refuses() {
  if output=$("$compiler" -fsyntax-only -Iinclude "${@:2}" -x c++ - 2>&1); then
    echo "it compiled, but should say: $1" && exit 1
  fi
  if [[ $(grep -c ': error:' <<<"$output") != 1 ]] || ! grep -q "$1" <<<"$output"; then
    echo "$output" && echo "expected one error, which says: $1" && exit 1
  fi
}

for function in '[](int a, int b) { return a + b; }' '[](double a, float b) { return a + b; }' \
  'std::plus<int>()'; do
  refuses 'cannot hold every value' -std=c++20 <<END
#include <allfold/custom.h>
auto sum = allfold::registerReducer<double>("sum", allfold::Commutes::yes, $function);
END
done

for header in communicator custom reduce; do
  refuses 'compile with -std=c++20' -std=c++17 <<<"#include <allfold/$header.h>"
done

# A user who is not root, and may not use sudo.
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
chmod a+rx "$tools"
cp scripts/setup "$(command -v dpkg-query)" "$tools"
user=()
((EUID != 0)) || user=(setpriv --reuid 65534)
if output=$("${user[@]}" env PATH="$tools" "$tools/setup" no-such-package 2>&1); then
  echo "scripts/setup succeeded without its package" && exit 1
fi
grep 'apt-get install .*no-such-package' <<<"$output"
