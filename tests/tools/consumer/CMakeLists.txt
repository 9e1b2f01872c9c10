# A user's project: it sees only the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(allfold REQUIRED COMPONENTS gloo mpi)
add_executable(with_mpi ../../../mpi_examples/allreduce.cc)
target_link_libraries(with_mpi PRIVATE allfold::mpi)
add_executable(with_gloo ../../../mpi_examples/faster_gloo.cc)
target_link_libraries(with_gloo PRIVATE allfold::gloo allfold::mpi)
