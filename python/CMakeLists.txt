# The Python package. pip drives this through pyproject.toml.
cmake_minimum_required(VERSION 3.25)
project(allfold_python LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "allfold needs Python's headers: python3-dev on Debian")
endif()

# Torch's own CMake package would demand the CUDA toolkit that it was built with.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
                OUTPUT_VARIABLE torch ERROR_VARIABLE problem RESULT_VARIABLE status
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${problem}")
endif()
list(POP_FRONT torch torch_version torch_has_cuda torch_sees_gpu torch_libraries torch_includes)
set(torch_definitions ${torch})

set(ALLFOLD_GLOO OFF)  # The extension must not link a Gloo beside torch's; see src/own_gloo.h.
set(ALLFOLD_MPI OFF)
# The kernels take longer to compile than all the rest, so without a GPU they must be asked for.
if(NOT torch_has_cuda OR (NOT torch_sees_gpu AND NOT DEFINED ALLFOLD_CUDA))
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
set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
             $<$<BOOL:${ALLFOLD_WERROR}>:-Werror>)
target_compile_options(_native PRIVATE ${warnings} $<$<CONFIG:Release>:-O2>)
target_include_directories(_native SYSTEM PRIVATE ${torch_includes})
target_compile_definitions(_native PRIVATE ${torch_definitions})
# Torch's versions differ in the methods that a backend may override.
foreach(method gather_into_tensor getBackendOptions hasFutureResult reconfigure setTimeout shrink)
  foreach(header Backend.hpp Work.hpp)
    file(STRINGS ${torch_includes}/torch/csrc/distributed/c10d/${header} found
         REGEX "virtual .* ${method}\\(")
    if(found)
      target_compile_definitions(_native PRIVATE ALLFOLD_TORCH_HAS_${method})
    endif()
  endforeach()
endforeach()
file(STRINGS ${torch_includes}/torch/csrc/distributed/c10d/reducer.hpp found REGEX is_complex_bucket)
if(found)
  target_compile_definitions(_native PRIVATE ALLFOLD_TORCH_HAS_is_complex_bucket)
endif()
# Older ones split a backend once for each of its devices, on the same keys of the store.
if(torch_version VERSION_GREATER_EQUAL 2.16)
  target_compile_definitions(_native PRIVATE ALLFOLD_TORCH_HAS_split)
endif()
target_link_directories(_native PRIVATE ${torch_libraries})
target_link_libraries(_native PRIVATE allfold allfold_private c10 torch_cpu torch_python)
# Torch's libraries need no search path, since the package imports torch first.
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib
                                         CXX_STANDARD 20 EXPORT_COMPILE_COMMANDS ON)
install(TARGETS _native DESTINATION allfold COMPONENT python)

# Only the kernels tie the package to one build of a version, such as "2.16.0+cu132".
if(NOT TARGET allfold_cuda)
  string(REGEX REPLACE "[+].*" "" torch_version ${torch_version})
endif()
file(CONFIGURE OUTPUT torch_version.txt CONTENT "${torch_version}\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION allfold COMPONENT python)
install(FILES _allfold_switch.py DESTINATION . COMPONENT python)

# Libraries keep their sonames, so a library of reducers that links liballfold gets this one.
function(bundle target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(FILES $<TARGET_FILE:${target}> RENAME $<TARGET_SONAME_FILE_NAME:${target}>
          DESTINATION allfold/lib COMPONENT python)
endfunction()

bundle(allfold)
# The name that users link to, whatever the version. A wheel cannot hold a symbolic link, so this is
# a linker script.
file(GENERATE OUTPUT liballfold.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:allfold>)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/liballfold.so DESTINATION allfold/lib COMPONENT python)
if(TARGET allfold_cuda)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(_native PRIVATE ALLFOLD_HAS_CUDA)
  target_compile_options(_native PRIVATE -iquote${CMAKE_CURRENT_SOURCE_DIR}/..)
  target_link_libraries(_native PRIVATE allfold_cuda c10_cuda CUDA::cudart_static)
  bundle(allfold_cuda)
endif()

find_package(Gloo CONFIG QUIET)
if(Gloo_FOUND)
  file(GLOB adapter CONFIGURE_DEPENDS ../src/gloo/*.cc)
  list(FILTER adapter EXCLUDE REGEX "(callers_context|connect|drop_in|peer_watch)[.]cc")
  add_library(allfold_own_gloo MODULE own_gloo/connect.cc ${adapter})
  # A command of its own, for clang-tidy.
  set_source_files_properties(own_gloo/connect.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(allfold_own_gloo PRIVATE allfold allfold_private gloo)
  target_compile_options(allfold_own_gloo PRIVATE ${warnings}
                         -idirafter${CMAKE_CURRENT_SOURCE_DIR}/../src/gloo/stand_in)
  target_link_options(allfold_own_gloo PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/own_gloo/exports.map)
  set_target_properties(allfold_own_gloo PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON
                        CXX_STANDARD 20 EXPORT_COMPILE_COMMANDS ON)
  install(TARGETS allfold_own_gloo DESTINATION allfold/lib COMPONENT python)
else()
  message(WARNING "Gloo was not found, so calls between hosts will use PyTorch's slower path.")
endif()

install(DIRECTORY ../include/allfold DESTINATION allfold/include COMPONENT python)
