find_package(CLI11 2 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json 3 CONFIG REQUIRED)

# The CUDA library takes as long to build as all else that the benchmark needs.
set(has_gpu OFF)
if(EXISTS /dev/nvidiactl OR EXISTS /dev/dxg)
  set(has_gpu ON)
endif()
cmake_dependent_option(ALLFOLD_BENCH_CUDA "Give allfold-bench its --device" ${has_gpu} ALLFOLD_CUDA OFF)

add_library(allfold_workload STATIC calls.cc workload.cc)
target_link_libraries(allfold_workload PUBLIC allfold::allfold fmt::fmt)
target_include_directories(allfold_workload INTERFACE .)

add_library(allfold_simulator STATIC sim/job.cc sim/measure.cc sim/network.cc sim/textbook.cc)
target_link_libraries(allfold_simulator PUBLIC allfold_workload PRIVATE allfold_private)

# All but the GPU, so that the tests can supply a simulated one.
add_library(allfold_bench_untimed OBJECT accuracy.cc cluster_flags.cc main.cc report.cc settings.cc
            simulation.cc world.cc)
add_library(allfold_bench_parts STATIC contenders.cc floor.cc overlap.cc race.cc
            $<$<BOOL:${ALLFOLD_GLOO}>:gloo_peers.cc>
            $<$<BOOL:${ALLFOLD_MPI}>:mpi_peer.cc> $<TARGET_OBJECTS:allfold_bench_untimed>)
foreach(target allfold_bench_untimed allfold_bench_parts)
  target_compile_definitions(${target} PRIVATE ALLFOLD_VERSION="${PROJECT_VERSION}"
    ALLFOLD_BENCH_GLOO=$<BOOL:${ALLFOLD_GLOO}> ALLFOLD_BENCH_MPI=$<BOOL:${ALLFOLD_MPI}>)
  target_link_libraries(${target} PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json allfold_private
    PUBLIC allfold_simulator $<TARGET_NAME_IF_EXISTS:allfold::gloo> $<TARGET_NAME_IF_EXISTS:allfold::mpi>)
endforeach()
# Optimising the parser of flags and the JSON library would take most of the time to build.
target_compile_options(allfold_bench_untimed PRIVATE -Og)

add_executable(allfold-bench $<IF:$<BOOL:${ALLFOLD_BENCH_CUDA}>,gpu.cc,no_gpu.cc>)
target_link_libraries(allfold-bench PRIVATE allfold_bench_parts)
if(ALLFOLD_BENCH_CUDA)
  target_link_libraries(allfold-bench PRIVATE allfold::cuda CUDA::cudart_static)
endif()
install(TARGETS allfold-bench)

# These two time the library's insides, which the shared library hides.
add_executable(allfold-codec-bench codec.cc)
target_link_libraries(allfold-codec-bench PRIVATE allfold_objects fmt::fmt)
pkg_check_modules(blosc2 QUIET IMPORTED_TARGET blosc2)
if(blosc2_FOUND)
  target_compile_definitions(allfold-codec-bench PRIVATE ALLFOLD_BENCH_BLOSC)
  target_link_libraries(allfold-codec-bench PRIVATE PkgConfig::blosc2)
endif()

add_executable(allfold-plan-bench plan.cc)
target_link_libraries(allfold-plan-bench PRIVATE allfold_objects fmt::fmt)

if(ALLFOLD_CUDA)
  add_executable(allfold-cuda-bench cuda_kernels.cu gpu.cc)
  target_link_libraries(allfold-cuda-bench PRIVATE allfold_workload allfold::cuda)
endif()

if(NOT ALLFOLD_MPI)
  return()
endif()

add_executable(allfold-shard-bench shards.cc)
target_link_libraries(allfold-shard-bench PRIVATE allfold::mpi fmt::fmt)

add_executable(allfold-send-bench send_receive.cc)
target_link_libraries(allfold-send-bench PRIVATE allfold::mpi fmt::fmt)

if(ALLFOLD_GLOO)
  add_executable(allfold-set-up-bench set_up.cc)
  target_link_libraries(allfold-set-up-bench PRIVATE allfold::gloo MPI::MPI_CXX fmt::fmt)
endif()

add_subdirectory(preload)

find_package(benchmark CONFIG QUIET)
find_package(libdivide CONFIG QUIET)
if(benchmark_FOUND AND libdivide_FOUND)
  add_subdirectory(micro)
else()
  message(STATUS "allfold-microbench is left out: it needs Google Benchmark and libdivide")
endif()
