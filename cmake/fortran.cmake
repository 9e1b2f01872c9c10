# Turns ALLFOLD_FORTRAN off unless there is a compiler for it. Before version 12, gfortran passes
# wrong descriptors to C. Its sanitizers do not mix with Clang's.
if(ALLFOLD_FORTRAN)
  include(CheckLanguage)
  check_language(Fortran)
  if(CMAKE_Fortran_COMPILER)
    enable_language(Fortran)
  endif()
  if(CMAKE_Fortran_COMPILER_ID STREQUAL GNU AND CMAKE_Fortran_COMPILER_VERSION VERSION_GREATER_EQUAL 12
     AND (CMAKE_CXX_COMPILER_ID STREQUAL GNU OR NOT ALLFOLD_SANITIZE))
    set(fortran_options -Wall -ffp-contract=off $<$<BOOL:${ALLFOLD_WERROR}>:-Werror>)
    add_compile_options("$<$<COMPILE_LANGUAGE:Fortran>:${fortran_options}>")
  else()
    message(STATUS "The Fortran module is not built: it needs gfortran 12 or later")
    set(ALLFOLD_FORTRAN OFF)
  endif()
endif()
