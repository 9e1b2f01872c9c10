# A user's project. It sees only the installed package, or what it fetches from REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
  set(ALLFOLD_GLOO OFF)
  set(ALLFOLD_CUDA OFF)
  include(FetchContent)
  FetchContent_Declare(allfold GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${REVISION})
  FetchContent_MakeAvailable(allfold)
else()
  find_package(allfold REQUIRED COMPONENTS gloo mpi)
  add_executable(with_gloo faster_gloo.cc)
  target_link_libraries(with_gloo PRIVATE allfold::gloo allfold::mpi)
endif()

add_executable(app allreduce.cc)
target_link_libraries(app PRIVATE allfold::mpi)
