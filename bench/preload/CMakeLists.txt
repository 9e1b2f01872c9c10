# Linked ahead of MPI, the preload is called just as it is under LD_PRELOAD.
add_executable(allfold-preload-bench calls.cc main.cc)
target_link_libraries(allfold-preload-bench PRIVATE allfold::preload allfold::mpi allfold_workload
                                                    CLI11::CLI11 ${CMAKE_DL_LIBS})
