set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The runtime is linked statically, as nvcc does by default, so the library loads without CUDA.
allfold_library(allfold_cuda cuda ${ALLFOLD_CUDA_SOURCES})
target_link_libraries(allfold_cuda PUBLIC allfold INTERFACE CUDA::toolkit PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(allfold_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# The tests read the PTX that this leaves.
if(ALLFOLD_TESTS)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda/kept)
  target_compile_options(allfold_cuda PRIVATE
                         $<$<COMPILE_LANGUAGE:CUDA>:--keep --keep-dir=${PROJECT_BINARY_DIR}/cuda/kept>)
endif()
