allfold_library(allfold_c c communicator.cc reducers.cc send_receive.cc status.cc)
target_include_directories(allfold_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# MPI is linked here only for the build tree. The installed target gets MPI for the languages of the
# project that finds it.
target_link_libraries(allfold_c PUBLIC $<BUILD_INTERFACE:MPI::MPI_CXX>)
allfold_link_by_file(allfold_c allfold allfold_mpi)
