# Named as the driver is, so that the core finds it and can tell its pointers from the host's.
add_library(simulated_driver SHARED calls.cc device.cc memory.cc streams.cc)
set_target_properties(simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY .)
target_include_directories(simulated_driver PUBLIC .)
if(NOT ALLFOLD_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(simulated_driver PUBLIC ${sanitize})
  target_link_options(simulated_driver PUBLIC ${sanitize})
endif()

# Unoptimised, so that no access escapes the sanitizers, and 400 kernels compile quickly.
list(TRANSFORM suites PREPEND ../)
set_source_files_properties(${ALLFOLD_CUDA_SOURCES} ${suites} PROPERTIES LANGUAGE CXX)
add_library(simulated_cuda OBJECT ${ALLFOLD_CUDA_SOURCES})
target_link_libraries(simulated_cuda PUBLIC allfold simulated_driver PRIVATE allfold_private)
target_compile_options(simulated_cuda PRIVATE -O0)

add_executable(simulated_tests ${suites} ../simulated_test.cc ../contexts_test.cc
                               ../failures_test.cc ../../support/allocations.cc)
target_link_libraries(simulated_tests PRIVATE allfold_gloo_world simulated_cuda allfold_private)
target_compile_options(simulated_tests PRIVATE -O0)
allfold_ranks_test(simulated.kernels simulated 1 FILTER Kernels.*)
allfold_ranks_test(simulated.huge simulated 1 FULL FILTER FullKernels.*)
allfold_ranks_test(simulated.allocations simulated 2 FILTER OutOfMemory.*)
foreach(layout 1 2)
  allfold_ranks_test(simulated simulated ${layout} FILTER GpuCollectives.*:Simulated.*)
endforeach()
foreach(layout 3 6 2+2)
  allfold_ranks_test(simulated simulated ${layout} FULL FILTER GpuCollectives.*:Simulated.*)
endforeach()

if(ALLFOLD_BENCH AND ALLFOLD_EXAMPLES)
  add_executable(simulated_bench ${PROJECT_SOURCE_DIR}/bench/gpu.cc)
  target_link_libraries(simulated_bench PRIVATE allfold_bench_parts simulated_cuda)
  add_executable(simulated_example ${PROJECT_SOURCE_DIR}/mpi_examples/gpu_allreduce.cc)
  target_link_libraries(simulated_example PRIVATE allfold::mpi simulated_cuda)
  allfold_test(simulated.example PROCESSORS 2
               COMMAND ${run_ranks} --mpi 3 $<TARGET_FILE:simulated_example>)
  allfold_test(simulated.bench PROCESSORS 2
               COMMAND ${run_ranks} --mpi 2 $<TARGET_FILE:simulated_bench> --device --sizes 8,64K
                       --collective all --turns 1 -n 1 -w 0)
  set_tests_properties(simulated.bench PROPERTIES FAIL_REGULAR_EXPRESSION "x +[1-9][0-9]*( |\n)")
endif()
