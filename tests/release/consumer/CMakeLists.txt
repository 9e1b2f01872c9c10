# The released examples, as a user's project. HEADERS, if set, take the place of the installed ones.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(allfold 0.1 REQUIRED COMPONENTS gloo mpi)
if(HEADERS)
  include_directories(BEFORE ${HEADERS})
endif()
add_subdirectory(${EXAMPLES} examples)
