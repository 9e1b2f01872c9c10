#!/bin/bash
# Packs the build folder $1 as a .deb, and runs the benchmark out of that.
# shellcheck source=tests/packages/setting.sh
source "$(dirname "$0")/setting.sh"

cpack --config "$1/CPackConfig.cmake" -B "$work"
dpkg-deb --field allfold_*.deb Depends | grep libgloo | grep libhwy | grep mpi
dpkg-deb --extract allfold_*.deb unpacked
test -f unpacked/usr/include/allfold/communicator.h
on_ranks 2 unpacked/usr/bin/allfold-bench -e 8 --turns 1
