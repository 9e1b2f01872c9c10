# The same suites for a real GPU, where they skip if there is none, and for the simulator.
set(suites collectives_test.cc fold_test.cc reducers.cu)

add_subdirectory(simulator)

# nvcc 12.0 silently drops those that follow a member that was left to its default.
allfold_test(gpu.no_designated_initializers
             COMMAND sh -c "! grep -rnE '(^|[{, ])[.][A-Za-z]+( =|[{])' '${PROJECT_SOURCE_DIR}/include'")

if(NOT ALLFOLD_CUDA)
  allfold_test(gpu COMMAND sh -c "echo this build has no CUDA && exit 77")
  return()
endif()

add_executable(gpu_tests ${suites} headers.cu host_calls_test.cu)
target_link_libraries(gpu_tests PRIVATE allfold_gloo_world allfold::cuda CUDA::cudart_static)
allfold_ranks_test(gpu.absent gpu 2 FILTER WithoutAGpu.*)
allfold_ranks_test(gpu.host_calls gpu 2 FILTER CompiledByNvcc.*)
allfold_ranks_test(gpu.kernels gpu 1 FILTER Kernels.*)
allfold_ranks_test(gpu.huge gpu 1 FULL FILTER FullKernels.*)
foreach(layout 1 2 3)
  allfold_ranks_test(gpu gpu ${layout} FILTER GpuCollectives.*)
endforeach()
set_tests_properties(gpu.kernels.1 gpu.huge.1 gpu.1 gpu.2 gpu.3 PROPERTIES
                     SKIP_REGULAR_EXPRESSION "this machine has no GPU")

# In conda's toolkits, the folder that CMake reports holds only a link to nvcc.
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH compiler_folder)
find_program(ALLFOLD_PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR} ${compiler_folder} REQUIRED)
allfold_test(gpu.ptx ENVIRONMENT KEPT=${PROJECT_BINARY_DIR}/cuda/kept PTXAS=${ALLFOLD_PTXAS}
             COMMAND ${ALLFOLD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/ptx_test.py)
