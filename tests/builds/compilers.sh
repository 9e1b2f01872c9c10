#!/bin/bash
# Builds all that users build with the newest compilers, and runs the unit tests and the benchmark.
# The status is 77 without micromamba, since Debian 12 has no GCC that new.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Takes the build folder and the compiler, and then flags for CMake.
check() {
  cmake -S . -B "$1" -G Ninja -DCMAKE_CXX_COMPILER="$2" -DALLFOLD_WERROR=ON -DALLFOLD_CUDA=OFF \
    -DALLFOLD_FORTRAN=OFF "${@:3}"
  cmake --build "$1" --parallel "$(nproc)" --target bench/all mpi_examples/all allfold_preload unit_tests
  ctest --test-dir "$1" --output-on-failure --no-tests=error -R '^(unit|reducers[.]avx2|microbench|example[.].*)$'
}

scripts/setup clang-22
check build-clang-22 clang++-22

if ! command -v micromamba >/dev/null; then
  echo "skipped: micromamba is not installed"
  exit 77
fi
prefix=$PWD/build-gcc-16/compiler
if [[ ! -x $prefix/bin/g++ ]]; then
  micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge gxx=16
fi
# It must use this system's C library and packages, but its own C++ library.
system=$(c++ -print-multiarch)
check build-gcc-16 "$prefix/bin/g++" -DCMAKE_C_COMPILER=/usr/bin/cc -DCMAKE_LIBRARY_ARCHITECTURE="$system" \
  -DCMAKE_CXX_FLAGS="--sysroot=/ -idirafter /usr/include/$system -B/usr/lib/$system" \
  -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS="-Wl,-rpath,$prefix/lib,-rpath-link,$prefix/lib:/usr/lib/$system"
