#!/bin/bash
# Installs the build folder $1, moves the result, and builds and runs programs against it.
# shellcheck source=tests/packages/setting.sh
source "$(dirname "$0")/setting.sh"

cmake --install "$1" --prefix "$work/first"
mv first prefix
lib=$(dirname "$(find "$work/prefix" -name liballfold.so)")

cmake -S consumer -B build -DCMAKE_PREFIX_PATH="$work/prefix;${2-}"
cmake --build build --parallel 2
sums build/app
on_ranks 2 build/with_gloo
on_ranks 2 prefix/bin/allfold-bench -e 8 --turns 1

export PKG_CONFIG_PATH=$lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs allfold-gloo allfold-mpi)
c++ -std=c++20 consumer/faster_gloo.cc "${flags[@]}" -Wl,-rpath,"$lib" -o with_pkg_config
on_ranks 2 env LD_PRELOAD="$lib/liballfold_preload.so" ./with_pkg_config

# $1 is CMake's name of a language, $2 its compiler and $3 an example's source.
in_language() {
  cmake -S consumer/plain -B "$1" -DLANGUAGE="$1" -DCMAKE_PREFIX_PATH="$work/prefix"
  cmake --build "$1"
  read -ra flags < <(pkg-config --cflags --libs "allfold-${1,}")
  "$2" "consumer/$3" "${flags[@]}" -Wl,-rpath,"$lib" -o "$1/with_pkg_config"
  for program in app with_pkg_config; do
    on_ranks 3 "$1/$program" | grep -F 'sum 6, range 0 to 2, exact sum 3'
  done
}
in_language C cc from_c.c
[[ ! -e $lib/liballfold_fortran.so ]] || in_language Fortran mpifort from_fortran.f90

links() { readelf --dynamic "$lib/$1" | grep NEEDED | grep -E "$2"; }
if links liballfold.so 'gloo|mpi|cuda' || links liballfold_mpi.so gloo || links liballfold_gloo.so mpi; then
  fail "a library links an engine that is not its own"
fi
for library in "$lib"/liballfold*.so; do
  readelf --dynamic "$library" | grep -E 'SONAME.*\.so\.[0-9]+\.[0-9]+\]'
  if nm --dynamic --defined-only --demangle "$library" | grep -Ev ' (allfold::|(__)?allfold_|P?MPI_)'; then
    fail "$library exports names that are not its own"
  fi
done
