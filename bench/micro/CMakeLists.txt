add_executable(allfold-microbench divmod.cc exact.cc kernels.cc main.cc)
target_link_libraries(allfold-microbench PRIVATE allfold_workload allfold::mpi benchmark::benchmark
                                                 libdivide::libdivide)
# Where a short loop happens to start is worth a fifth of its time, to either contender.
target_compile_options(allfold-microbench PRIVATE -falign-loops=64)

# libdivide 3.0 has a member template that is never used and does not compile. Newer compilers look
# into it unless they are told not to.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 15)
  target_compile_options(allfold-microbench PRIVATE -Wno-template-body)
elseif(CMAKE_CXX_COMPILER_ID MATCHES Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 19)
  target_compile_options(allfold-microbench PRIVATE -fdelayed-template-parsing
                                                    -Wno-delayed-template-parsing-in-cxx20)
endif()
