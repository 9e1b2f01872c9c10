add_library(preload_spy SHARED spy.cc)
target_include_directories(preload_spy PRIVATE ..)
target_link_libraries(preload_spy PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_link_options(preload_spy PRIVATE LINKER:--no-as-needed)  # It finds MPI's functions by name.

add_executable(preload_tests
  allocation_test.cc communicators_test.cc errors_test.cc harness.cc results_test.cc
  exchanges_test.cc operations_test.cc requests_test.cc routes_test.cc topologies_test.cc
  ../ranks/world.cc ../support/allocations.cc)
target_link_libraries(preload_tests PRIVATE preload_spy allfold::allfold allfold_test_support
                                            MPI::MPI_CXX ${CMAKE_DL_LIBS})
set_target_properties(preload_tests PROPERTIES ENABLE_EXPORTS ON)

# In folders of their own, where nothing finds them unasked.
foreach(fake fake_hip empty_hip)
  add_library(${fake} SHARED fake_hip.cc)
  set_target_properties(${fake} PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${fake})
endforeach()
target_compile_definitions(empty_hip PRIVATE EMPTY)

add_executable(preload_sessions sessions_test.cc)
target_link_libraries(preload_sessions PRIVATE MPI::MPI_CXX)
add_dependencies(preload_tests allfold_preload empty_hip fake_cuda_driver fake_hip preload_sessions)

list(APPEND run_ranks --mpi)
set(preload $<TARGET_FILE:allfold_preload>)

# Further arguments are variables for the ranks.
function(allfold_preload_test name layout filter)
  set(full "")
  if(filter MATCHES "^Full" OR name MATCHES "^(6|allocations.2[+]1)$")
    set(full FULL)
  endif()
  if(layout MATCHES "[+]")
    list(APPEND ARGN SEVERAL_HOSTS=1)
  endif()
  # With different datatypes, the ranks of Open MPI 4.1 choose different algorithms, and those of
  # MPICH cut the data differently.
  list(APPEND ARGN OMPI_MCA_coll_tuned_use_dynamic_rules=1 OMPI_MCA_coll_tuned_allgatherv_algorithm=3
                   MPIR_CVAR_ALLGATHERV_PIPELINE_MSG_SIZE=0)
  allfold_test(preload.${name} ${full} PROCESSORS 2
               COMMAND ${run_ranks} ${layout} env LD_PRELOAD=${preload} ${ARGN}
                       $<TARGET_FILE:preload_tests> --gtest_filter=${filter})
endfunction()

foreach(layout 2 3 6 2+1)
  allfold_preload_test(${layout} ${layout} -Full*:Apart*)
endforeach()
allfold_preload_test(tcp 2 Progress.* OMPI_MCA_btl=tcp,self MPIR_CVAR_NOLOCAL=1)
allfold_preload_test(threads 2 -Full*:Apart* MPI_THREADS=1)
allfold_preload_test(levels 5 Exchanges.*:Errors.*:Results.OfA*:Requests.*:UserOperations.*:Routes.*
                     ALLFOLD_ALGORITHM=hierarchical "HWLOC_SYNTHETIC=pack:2 [numa] l3:2 core:2 pu:1")
allfold_preload_test(compression 2+1 ApartCompression.* ALLFOLD_COMPRESS=int8)
allfold_preload_test(timeout 2 ApartTimeout.* ALLFOLD_TIMEOUT=10min)
allfold_preload_test(bad_setting 3 ApartSetting.* SPOIL_A_SETTING=quick)
allfold_preload_test(unequal_settings 3 ApartSetting.* SPOIL_A_SETTING=relaxed)
foreach(fake fake_cuda_driver fake_hip)
  allfold_preload_test(${fake} 3 ApartDevice.* OMPI_MCA_accelerator=null
                       LATE_LIBRARY=$<TARGET_FILE:${fake}>)
endforeach()
allfold_preload_test(empty_hip 2 Results.AtAnyCount* OMPI_MCA_accelerator=null
                     LD_PRELOAD=${preload}:$<TARGET_FILE:empty_hip>)
allfold_preload_test(threads.2+1 2+1 Progress.*:Threads.*:Results.AtAnyCount*:Topologies.*
                     MPI_THREADS=1)
allfold_preload_test(threads.5+4 5+4 Threads.AFirstCall* MPI_THREADS=1)
foreach(layout 3 2+1)
  allfold_preload_test(world.${layout} ${layout} ApartWorld.*)
  allfold_preload_test(allocations.${layout} ${layout} ApartAllocations.* ALLFOLD_TIMEOUT=20s)
endforeach()
allfold_test(preload.sessions PROCESSORS 2
             COMMAND ${run_ranks} 3 env LD_PRELOAD=${preload} $<TARGET_FILE:preload_sessions>)
allfold_test(preload.sessions.world PROCESSORS 2
             COMMAND ${run_ranks} 3 env LD_PRELOAD=${preload} $<TARGET_FILE:preload_sessions> world)
allfold_preload_test(fatal 2 ApartFatal.*)
set_tests_properties(preload.fatal PROPERTIES PASS_REGULAR_EXPRESSION "disagree on the count"
                                              FAIL_REGULAR_EXPRESSION "went on")
# The mpirun of Open MPI 4.1 sometimes loses the handler's text, and says so.
set_tests_properties(preload.fatal PROPERTIES
                     SKIP_REGULAR_EXPRESSION "Data unpack would read past end of buffer.*show_help")
allfold_preload_test(huge 2 Full*)

list(GET MPI_CXX_LIBRARIES -1 mpi_library)
add_executable(preload_reported reported.c)
target_link_libraries(preload_reported PRIVATE MPI::MPI_CXX)
add_dependencies(preload_tests preload_reported)
allfold_test(preload.report PROCESSORS 2
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/report_test.sh ${preload}
                     $<TARGET_FILE:preload_reported> ${ALLFOLD_PYTHON} ${mpi_library})

add_library(preload_tool MODULE tool.c)
add_executable(preload_with_tool reported.c tool.c)
add_executable(preload_revoked revoked.c)
add_executable(preload_many many.c)
foreach(target preload_tool preload_with_tool preload_revoked preload_many)
  target_link_libraries(${target} PRIVATE MPI::MPI_CXX)
  add_dependencies(preload_tests ${target})
endforeach()
allfold_test(preload.tool PROCESSORS 2
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tool_test.sh ${preload} $<TARGET_FILE:preload_tool>
                     $<TARGET_FILE:preload_reported> $<TARGET_FILE:preload_with_tool>)
allfold_test(preload.surroundings PROCESSORS 2
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/surroundings_test.sh ${preload}
                     $<TARGET_FILE:preload_reported> $<TARGET_FILE:preload_many>)
allfold_test(preload.revoked PROCESSORS 2 ENVIRONMENT OMPI_MCA_mpi_ft_enable=1
             COMMAND ${run_ranks} 3 env LD_PRELOAD=${preload} $<TARGET_FILE:preload_revoked>)
set_tests_properties(preload.revoked PROPERTIES SKIP_REGULAR_EXPRESSION "has no ULFM")

foreach(interface F77_HEADER F90_MODULE F08_MODULE)
  string(TOLOWER ${interface} name)
  if(NOT MPI_Fortran_HAVE_${interface})
    allfold_test(preload.fortran.${name}
                 COMMAND sh -c "echo skipped: this MPI has no ${name} for gfortran && exit 77")
    continue()
  endif()
  add_executable(preload_${name} fortran_test.F90)
  target_compile_definitions(preload_${name} PRIVATE ${interface})
  if(MPI_CXX_VERSION VERSION_GREATER_EQUAL 4.1)
    target_compile_definitions(preload_${name} PRIVATE HAS_GET_STATUS_ALL)
  endif()
  # Without explicit interfaces, buffers of several types are a mismatch.
  target_compile_options(preload_${name} PRIVATE -fallow-argument-mismatch -w -ffree-line-length-none)
  target_link_libraries(preload_${name} PRIVATE MPI::MPI_Fortran)
  set_target_properties(preload_${name} PROPERTIES Fortran_MODULE_DIRECTORY ${name})
  add_dependencies(preload_tests preload_${name})
  allfold_test(preload.fortran.${name} PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fortran_test.sh ${preload}
                       $<TARGET_FILE:preload_${name}>)
endforeach()

# Debian builds these two programs against its Open MPI.
if("${MPI_CXX_LIBRARIES}" MATCHES "^/usr/lib/[^;]*openmpi")
  allfold_test(preload.mpi4py PROCESSORS 2 COMMAND sh -c
    "\"$0\" -c 'import mpi4py' || { echo skipped: mpi4py is not installed && exit 77\n}\n exec \"$@\""
    ${ALLFOLD_PYTHON} ${run_ranks} 3 env LD_PRELOAD=${preload} ${ALLFOLD_PYTHON}
    ${CMAKE_CURRENT_SOURCE_DIR}/mpi4py_test.py)
  allfold_test(preload.other_mpi PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/other_mpi_test.sh ${preload} mpicc.mpich
                       mpiexec.mpich "built for Open MPI, but the program uses another MPI, MPICH")
  allfold_test(preload.hpcc FULL PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc_test.sh ${preload})
else()
  allfold_test(preload.mpi4py COMMAND sh -c "echo skipped: mpi4py is for another MPI && exit 77")
  allfold_test(preload.standard_abi PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/other_mpi_test.sh ${preload} mpicc_abi mpiexec
                       "uses another MPI, an MPI with the standard ABI")
endif()

if(TARGET allfold-preload-bench)
  allfold_test(preload.bench FULL PROCESSORS 2
               COMMAND ${run_ranks} 2 $<TARGET_FILE:allfold-preload-bench> --turns 1)
endif()
