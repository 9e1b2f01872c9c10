# A user's project in C alone or in Fortran alone, as LANGUAGE says.
cmake_minimum_required(VERSION 3.25)
project(plain LANGUAGES ${LANGUAGE})

if(LANGUAGE STREQUAL C)
  find_package(allfold REQUIRED COMPONENTS c)
  add_executable(app ../from_c.c)
  target_link_libraries(app PRIVATE allfold::c)
else()
  find_package(allfold REQUIRED COMPONENTS fortran)
  add_executable(app ../from_fortran.f90)
  target_link_libraries(app PRIVATE allfold::fortran)
endif()
