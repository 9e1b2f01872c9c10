find_package(CLI11 2 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json 3 CONFIG REQUIRED)
find_package(benchmark CONFIG REQUIRED)
find_package(libdivide CONFIG REQUIRED)

add_library(allfold_workload OBJECT workload.cc)
target_link_libraries(allfold_workload PUBLIC allfold::allfold)
target_include_directories(allfold_workload INTERFACE .)

add_executable(allfold-bench contenders.cc gloo_peers.cc main.cc race.cc report.cc
                             settings.cc world.cc)
target_link_libraries(allfold-bench PRIVATE allfold_workload allfold::gloo allfold::mpi CLI11::CLI11
                                            fmt::fmt-header-only nlohmann_json::nlohmann_json)
install(TARGETS allfold-bench)

add_executable(allfold-microbench micro/divmod.cc micro/kernels.cc micro/main.cc)
target_link_libraries(allfold-microbench PRIVATE allfold_workload allfold::mpi benchmark::benchmark
                                                 libdivide::libdivide)
# Where a short loop happens to start is worth a fifth of its time, to either contender.
target_compile_options(allfold-microbench PRIVATE -falign-loops=64)
