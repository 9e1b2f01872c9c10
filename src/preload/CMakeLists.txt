set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The settings are needed before there is a communicator, and liballfold hides their reader.
allfold_library(allfold_preload preload
  companion.cc directory.cc duplications.cc entry.cc errors.cc estates.cc gather.cc
  ../base/settings.cc ../base/text.cc)
target_link_libraries(allfold_preload PRIVATE allfold_mpi)

# Whatever a preloaded library exports takes the place of the program's libraries' own.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(allfold_preload PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(allfold_preload PROPERTIES LINK_DEPENDS ${exports})
