find_package(CLI11 2 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json 3 CONFIG REQUIRED)

add_library(allfold_workload STATIC workload.cc)
target_link_libraries(allfold_workload PUBLIC allfold::allfold fmt::fmt-header-only)
target_include_directories(allfold_workload INTERFACE .)

# All but the GPU, so that the tests can supply a simulated one.
add_library(allfold_bench_parts STATIC accuracy.cc contenders.cc gloo_peers.cc main.cc race.cc
                                       report.cc settings.cc world.cc)
target_link_libraries(allfold_bench_parts PUBLIC allfold_workload allfold::gloo allfold::mpi
                                          PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(allfold-bench $<IF:$<BOOL:${ALLFOLD_CUDA}>,gpu.cc,no_gpu.cc>)
target_link_libraries(allfold-bench PRIVATE allfold_bench_parts)
install(TARGETS allfold-bench)

if(ALLFOLD_CUDA)
  target_link_libraries(allfold-bench PRIVATE allfold::cuda CUDA::cudart_static)
  add_executable(allfold-cuda-bench cuda_kernels.cu gpu.cc)
  target_link_libraries(allfold-cuda-bench PRIVATE allfold_workload allfold::cuda)
endif()

find_package(benchmark CONFIG REQUIRED)
find_package(libdivide CONFIG REQUIRED)
add_executable(allfold-microbench micro/divmod.cc micro/exact.cc micro/kernels.cc micro/main.cc)
target_link_libraries(allfold-microbench PRIVATE allfold_workload allfold::mpi benchmark::benchmark
                                                 libdivide::libdivide)
# Where a short loop happens to start is worth a fifth of its time, to either contender.
target_compile_options(allfold-microbench PRIVATE -falign-loops=64)

add_executable(allfold-shard-bench shards.cc)
target_link_libraries(allfold-shard-bench PRIVATE allfold::mpi fmt::fmt-header-only)

add_subdirectory(preload)
