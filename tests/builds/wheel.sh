#!/bin/bash
# Installs the Python package in the ways that users do, and runs it each time:
#   - a wheel, in a root file system that has no compiler and none of allfold's libraries;
#   - the same wheel beside conda-forge's torch, where it must say why it cannot load;
#   - the sources, with nothing but conda-forge's compiler, libraries and torch for CPUs.
# The status is 77 without root or micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
if ((EUID != 0)) || ! command -v micromamba >/dev/null; then
  echo "skipped: it needs root, for the root file system, and micromamba"
  exit 77
fi
torch=2.7.0
work=$PWD/build-wheel
export GLOO_SOCKET_IFNAME=lo

# Without shared memory, the ranks need a Gloo. It takes the name that describe() has for that.
check() {
  ALLFOLD_SHM=0 "${@:2}" -m allfold | tee -a /dev/stderr | grep -cE "hosts, $1|all results are right" |
    grep -x 2
}

scripts/setup debootstrap
scripts/build-python --oldest # For its environment, which has that torch.
venv=$PWD/build/python-oldest-venv
rm -rf dist/torch-$torch
scripts/build-wheel $torch "$venv/bin/python"
wheel=$(echo "$PWD"/dist/torch-$torch/allfold-*-manylinux*.whl)
"$venv/bin/pip" install --quiet --no-deps --force-reinstall "$wheel"

root=$work/root
if [[ ! -x $root/usr/bin/python3 ]]; then
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -1)
  debootstrap --variant=minbase --include=python3 bookworm "$root" "$mirror"
fi
if find "$root/usr" -name 'libgloo*' -o -name 'libhwy*' -o -name 'libhwloc*' -o -name cc1 | grep .; then
  exit 1
fi
mkdir -p "$root/venv"
# shellcheck disable=SC2016 # The inner shell expands these.
check Gloo unshare --mount sh -c 'mount --bind "$1" "$0/venv" && mount --rbind /dev "$0/dev" &&
  mount -t proc proc "$0/proc" && shift && exec chroot "$0" /venv/bin/python "$@"' "$root" "$venv"

conda=$work/conda
if [[ ! -x $conda/bin/python ]]; then
  micromamba create --yes --quiet --prefix "$conda" --override-channels -c conda-forge \
    python=3.11 pip "pytorch=$torch=cpu*" pybind11=2.13 gxx=14 cmake ninja pkg-config libhwy libhwloc \
    libxml2-devel
fi
# Debian's Gloo and libraries must not help out.
in_conda=(micromamba run --prefix "$conda" env CMAKE_ARGS="-DCMAKE_IGNORE_PREFIX_PATH=/;/usr")
install=("${in_conda[@]}" pip install --quiet --no-build-isolation --no-deps --force-reinstall)
"${install[@]}" "$wheel"
if "${in_conda[@]}" python -m allfold 2>"$work/errors"; then
  exit 1
fi
grep 'different versions of pybind11' "$work/errors"

"${in_conda[@]}" pip install --quiet 'scikit-build-core==1.2.*'
if "${install[@]}" . --config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_hwy=ON 2>"$work/errors"; then
  exit 1
fi
grep 'libhwy on conda-forge' "$work/errors"
"${install[@]}" . --config-settings=build-dir="$work/cmake"
check "PyTorch's Gloo" "${in_conda[@]}" python
