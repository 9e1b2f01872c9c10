# Turns ALLFOLD_CUDA off if there is no nvcc, and otherwise sets the language up.

# The tests also compile these as plain C++, against a simulated GPU.
set(ALLFOLD_CUDA_SOURCES short_integers.cu small_floats.cu large_floats.cu long_integers.cu copy.cu
                         launch.cu context.cc device.cc driver.cc fold.cc resources.cc support.cc)
list(TRANSFORM ALLFOLD_CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/cuda/)

if(ALLFOLD_CUDA AND NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "allfold::cuda is left out, because nvcc was not found")
    set(ALLFOLD_CUDA OFF)
  endif()
endif()
if(NOT ALLFOLD_CUDA)
  return()
endif()

# One PTX serves both machines, which halves the time to compile.
set(architectures)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(architectures "--generate-code=arch=compute_80,code=[compute_80,sm_80,sm_90]")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
# Debian 12's CMake does not know that nvcc has C++20.
set(cuda_options -std=c++20 ${architectures} --fmad=false --ftz=false --prec-div=true
                 --prec-sqrt=true -Xcompiler=-Wall,-Wextra,-ffp-contract=off)
if(ALLFOLD_WERROR)
  list(APPEND cuda_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
