allfold_library(allfold_preload preload
  blocks.cc comm_state.cc creation.cc datatype.cc directory.cc entry_collectives.cc
  entry_lifetime.cc entry_memory.cc entry_requests.cc errors.cc exchanges.cc foreign_gpus.cc
  locations.cc long_blocks.cc next.cc operations.cc other_mpi.cc over_mpi.cc pending_calls.cc
  reduction_call.cc reductions.cc report.cc requests.cc revocation.cc user_operation.cc)
target_link_libraries(allfold_preload PRIVATE allfold_mpi ${CMAKE_DL_LIBS})
# exchanges.cc's functions inline all that they can see, which in a unity build would be the whole
# library.
set_source_files_properties(exchanges.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
