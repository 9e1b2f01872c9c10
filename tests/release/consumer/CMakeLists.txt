# The released examples, as a user's project.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()
find_package(allfold 0.2 REQUIRED COMPONENTS gloo mpi c OPTIONAL_COMPONENTS fortran)
if(NOT TARGET allfold::fortran)
  set(MPI_Fortran_HAVE_F08_MODULE OFF)
endif()
add_subdirectory(${EXAMPLES} examples)
