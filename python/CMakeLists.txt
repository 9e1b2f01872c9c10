# The Python package. pip drives this through pyproject.toml.
cmake_minimum_required(VERSION 3.25)
project(allfold_python LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# Torch's own CMake package would demand the CUDA toolkit that it was built with.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
                OUTPUT_VARIABLE torch ERROR_VARIABLE problem RESULT_VARIABLE status
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${problem}")
endif()
list(POP_FRONT torch torch_version torch_has_cuda torch_libraries)
set(torch_includes ${torch})

set(ALLFOLD_GLOO OFF)  # Torch exports a Gloo of its own, which a second one would clash with.
set(ALLFOLD_MPI OFF)
if(NOT torch_has_cuda)
  set(ALLFOLD_CUDA OFF)
endif()
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
add_subdirectory(.. core EXCLUDE_FROM_ALL)

# One translation unit, so that torch's headers are read once. Clang's analyser follows the includes
# of a file with this name.
file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
list(JOIN sources "" includes)
file(CONFIGURE OUTPUT UnifiedSource.cc CONTENT "${includes}")
Python_add_library(_native MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource.cc)
target_compile_options(_native PRIVATE -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                       $<$<CONFIG:Release>:-O2> $<$<BOOL:${ALLFOLD_WERROR}>:-Werror>)
target_include_directories(_native SYSTEM PRIVATE ${torch_includes})
target_link_directories(_native PRIVATE ${torch_libraries})
target_link_libraries(_native PRIVATE allfold allfold_private c10 torch_cpu torch_python)
# Torch's libraries need no search path, since the package imports torch first.
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib
                                         CXX_STANDARD 20 EXPORT_COMPILE_COMMANDS ON)
install(TARGETS _native DESTINATION allfold COMPONENT python)

file(CONFIGURE OUTPUT torch_version.txt CONTENT "${torch_version}\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION allfold COMPONENT python)

# Libraries keep their sonames, so a library of reducers that links liballfold gets this one.
function(bundle target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH OFF)
  install(FILES $<TARGET_FILE:${target}> RENAME $<TARGET_SONAME_FILE_NAME:${target}>
          DESTINATION allfold/lib COMPONENT python)
endfunction()

bundle(allfold)
if(TARGET allfold_cuda)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(_native PRIVATE ALLFOLD_HAS_CUDA)
  target_compile_options(_native PRIVATE -iquote${CMAKE_CURRENT_SOURCE_DIR}/..)
  target_link_libraries(_native PRIVATE allfold_cuda c10_cuda CUDA::cudart_static)
  bundle(allfold_cuda)
endif()
install(DIRECTORY ../include/allfold DESTINATION allfold/include COMPONENT python)

find_package(hwy CONFIG REQUIRED)
get_target_property(hwy_type hwy::hwy TYPE)
if(hwy_type STREQUAL SHARED_LIBRARY)
  get_target_property(hwy_file hwy::hwy LOCATION)
  file(REAL_PATH ${hwy_file} hwy_file)
  install(FILES ${hwy_file} RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>
          DESTINATION allfold/lib COMPONENT python)
endif()
