# The settings are needed before there is a communicator, and liballfold hides their reader.
allfold_library(allfold_preload preload
  collective_transport.cc comm_state.cc directory.cc duplications.cc entry.cc errors.cc cache.cc
  foreign_gpus.cc gather.cc sessions.cc
  ../base/settings.cc ../base/text.cc)
target_link_libraries(allfold_preload PRIVATE allfold_mpi)
