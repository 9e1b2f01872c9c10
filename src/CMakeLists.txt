set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Quoted includes only: folders such as gloo/ must not hide the engines' own headers.
add_library(allfold_private INTERFACE)
target_compile_options(allfold_private INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-iquote${CMAKE_CURRENT_SOURCE_DIR}>
  $<$<COMPILE_LANGUAGE:CUDA>:-I${CMAKE_CURRENT_SOURCE_DIR}>)
target_include_directories(allfold_private INTERFACE ${PROJECT_SOURCE_DIR}/include)

# An object library, so that tests can link what the shared one hides.
add_library(allfold_objects OBJECT
  reduce/kernels.cc
  base/address_range.cc base/backoff.cc base/buffer_checks.cc base/device_pointer.cc base/errors.cc
  base/fork.cc base/libraries.cc base/limits.cc base/link.cc base/mapping.cc base/network.cc base/settings.cc
  base/text.cc base/thread_pool.cc base/types.cc
  reduce/codecs.cc reduce/composed.cc reduce/copy.cc reduce/dispatch.cc reduce/exact_arrays.cc
  reduce/exact_kernels.cc reduce/exact_sum.cc reduce/float8.cc reduce/lossless.cc
  reduce/lossless_kernels.cc reduce/reduce.cc reduce/reducer.cc
  reduce/registry.cc reduce/steps.cc reduce/stream.cc reduce/type_conflict.cc
  view/fold.cc view/layout.cc view/overlap.cc
  call/call.cc call/checker.cc call/counts.cc call/signature.cc
  topology/host_tree.cc topology/topology.cc
  schedule/algorithms.cc schedule/butterfly.cc schedule/cost.cc schedule/handshake_pattern.cc
  schedule/host_levels.cc schedule/lower.cc schedule/packing.cc schedule/pairwise.cc
  schedule/planner.cc schedule/program_cache.cc schedule/ring.cc schedule/through_butterfly.cc
  shm/arena.cc shm/arena_file.cc shm/descriptor_socket.cc shm/heap.cc shm/host_group.cc
  shm/mailbox.cc shm/peer_buffers.cc shm/pipes.cc shm/shared_memory.cc shm/single_copy.cc shm/staging.cc
  context/connections.cc context/context.cc context/cores.cc context/rank_map.cc
  context/rendezvous.cc context/roster.cc
  progress/culprit.cc progress/loss_relay.cc progress/peer_monitor.cc progress/queue.cc
  progress/workers.cc
  p2p/matcher.cc p2p/messenger.cc p2p/packed_pipe.cc p2p/routes.cc
  run/compressed_step.cc run/executor.cc run/executor_steps.cc run/handshake.cc
  run/host_handshake.cc run/host_memory.cc run/link_probe.cc run/parcels.cc
  report/call_times.cc report/report.cc report/table.cc
  device/calls.cc device/peer_memory.cc device/probe.cc device/staging.cc
  comm/allocate.cc comm/async.cc comm/buffer_fold.cc comm/communicator.cc comm/engine.cc
  comm/exact.cc comm/in_process.cc
  comm/new_team.cc comm/router.cc comm/send_receive.cc comm/set_up.cc comm/shard_fold.cc
  comm/shard_sum.cc comm/split.cc comm/unequal.cc)
target_link_libraries(allfold_objects PUBLIC allfold_private hwy::hwy PkgConfig::hwloc Threads::Threads
                                             ${CMAKE_DL_LIBS})
# -O3 only makes the kernels longer.
set_source_files_properties(reduce/kernels.cc PROPERTIES COMPILE_OPTIONS
                            "$<$<CONFIG:Release>:-O2;-falign-loops=32>")
# They include themselves once for each instruction set.
set_source_files_properties(reduce/codecs.cc reduce/copy.cc reduce/exact_kernels.cc reduce/float8.cc
                            reduce/kernels.cc reduce/lossless_kernels.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Neither changes a result, and both let square roots and selections vectorise.
set_source_files_properties(reduce/composed.cc PROPERTIES COMPILE_OPTIONS
                            "-fno-math-errno;-fno-trapping-math")

include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mavx512fp16 ALLFOLD_COMPILER_HAS_AVX512FP16)
if(ALLFOLD_COMPILER_HAS_AVX512FP16)
  target_sources(allfold_objects PRIVATE reduce/native_float16.cc)
  set_source_files_properties(reduce/native_float16.cc PROPERTIES COMPILE_OPTIONS -mavx512fp16)
  target_compile_definitions(allfold_objects PRIVATE ALLFOLD_NATIVE_FLOAT16)
endif()

# Adds the shared library `target`, known to users as allfold::<name>.
function(allfold_library target name)
  add_library(${target} SHARED ${ARGN})
  add_library(allfold::${name} ALIAS ${target})
  # Binary layouts change between minor versions, so each has a soname of its own.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_libraries(${target} PRIVATE allfold_private)
  # Hidden visibility does not reach the standard library's templates. A folder may have its own map.
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  if(NOT EXISTS ${exports})
    set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  endif()
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  install(TARGETS ${target} EXPORT allfold-${name})
  install(EXPORT allfold-${name} NAMESPACE allfold::
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/allfold)
endfunction()

# A project in C or Fortran cannot import the C++ targets, so `target` must not name them.
function(allfold_link_by_file target)
  foreach(library IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:$<TARGET_LINKER_FILE:${library}>>)
    add_dependencies(${target} ${library})
  endforeach()
  set_target_properties(${target} PROPERTIES BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endfunction()

allfold_library(allfold allfold)
target_link_libraries(allfold PRIVATE allfold_objects)
# The library calls its own exported functions directly, which shortens a small collective.
target_compile_options(allfold_objects PRIVATE -fno-semantic-interposition)
target_link_options(allfold PRIVATE LINKER:-Bsymbolic-functions)
target_compile_features(allfold PUBLIC cxx_std_20)
target_include_directories(allfold PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

if(ALLFOLD_GLOO)
  allfold_library(allfold_gloo gloo
    gloo/callers_context.cc gloo/connect.cc gloo/connection.cc gloo/drop_in.cc gloo/interfaces.cc
    gloo/introductions.cc gloo/io_thread.cc gloo/network.cc gloo/notices.cc gloo/pair_transport.cc gloo/peer_watch.cc
    gloo/pipes.cc gloo/staged_pipe.cc gloo/staged_transport.cc gloo/sync_pair.cc gloo/sync_pipe.cc
    gloo/sync_transport.cc gloo/tcp_members.cc
    launch/from_environment.cc launch/launcher.cc launch/store_client.cc launch/store_server.cc)
  target_link_libraries(allfold_gloo PUBLIC allfold gloo)
  target_compile_options(allfold_gloo PRIVATE -idirafter${CMAKE_CURRENT_SOURCE_DIR}/gloo/stand_in)
endif()

if(ALLFOLD_MPI)
  allfold_library(allfold_mpi mpi
    mpi/channel.cc mpi/connect.cc mpi/fibers.cc mpi/network.cc mpi/ops.cc mpi/pipes.cc
    mpi/transport.cc)
  target_link_libraries(allfold_mpi PUBLIC allfold MPI::MPI_CXX)
  add_subdirectory(preload)
  add_subdirectory(c)
endif()
if(ALLFOLD_FORTRAN)
  add_subdirectory(fortran)
endif()
