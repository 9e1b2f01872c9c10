cmake_minimum_required(VERSION 3.25)
project(allfold VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast, reproducible reductions for Gloo and MPI")

option(ALLFOLD_GLOO "Build the Gloo plugin" ON)
option(ALLFOLD_MPI "Build the MPI plugin" ON)
option(ALLFOLD_CUDA "Build the CUDA library, if nvcc is found" ON)
include(CMakeDependentOption)
cmake_dependent_option(ALLFOLD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL}
                       "ALLFOLD_GLOO;ALLFOLD_MPI" OFF)
cmake_dependent_option(ALLFOLD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL}
                       "ALLFOLD_GLOO;ALLFOLD_MPI" OFF)
option(ALLFOLD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ALLFOLD_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Contraction into FMA would make results depend on the instruction set.
set(cxx_options -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                -ffp-contract=off -fno-fast-math $<$<BOOL:${ALLFOLD_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
include(cmake/cuda.cmake)

find_package(Threads REQUIRED)
find_package(hwy 1.0.3 CONFIG REQUIRED)
if(ALLFOLD_GLOO)
  find_package(Gloo CONFIG REQUIRED)
endif()
if(ALLFOLD_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

add_subdirectory(src)
if(ALLFOLD_CUDA)
  add_subdirectory(cuda)
endif()
if(ALLFOLD_BENCH)
  add_subdirectory(bench)
endif()
if(ALLFOLD_EXAMPLES)
  add_subdirectory(mpi_examples)
endif()
if(ALLFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
foreach(part "src;MPI" "bench;BENCH" "tests;TESTS")
  list(POP_FRONT part folder)
  if(ALLFOLD_MPI AND ALLFOLD_${part} AND EXISTS ${PROJECT_SOURCE_DIR}/${folder}/preload)
    add_subdirectory(${folder}/preload)
  endif()
endforeach()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/allfold)
configure_package_config_file(cmake/allfoldConfig.cmake.in allfoldConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(allfoldConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/allfoldConfig.cmake
              ${PROJECT_BINARY_DIR}/allfoldConfigVersion.cmake DESTINATION ${package_dir})
install(DIRECTORY include/allfold TYPE INCLUDE)
