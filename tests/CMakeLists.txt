# Suites whose names start with Full are long, and carry the label `full`.
find_package(GTest CONFIG REQUIRED)

find_library(MPFR_LIBRARY mpfr REQUIRED)
find_library(GMP_LIBRARY gmp REQUIRED)
add_library(allfold_test_support STATIC support/exact_reference.cc support/reference.cc)
target_include_directories(allfold_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(allfold_test_support PUBLIC GTest::gmock ${MPFR_LIBRARY} ${GMP_LIBRARY})

# allfold_test(<name> [FULL] [PROCESSORS n] [ENVIRONMENT ...] COMMAND ...). Status 77 is a skip.
function(allfold_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test FULL PROCESSORS "ENVIRONMENT;COMMAND")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}" SKIP_RETURN_CODE 77
                                          TIMEOUT 600)
  if(test_FULL)
    set_tests_properties(${name} PROPERTIES LABELS full TIMEOUT 1800)
  endif()
  if(test_PROCESSORS)
    set_tests_properties(${name} PROPERTIES PROCESSORS ${test_PROCESSORS})
  endif()
endfunction()

# Only the reference above has loops that need to be fast. GoogleTest's macros take long to optimise.
add_compile_options($<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)

# In a folder of its own, where nothing finds it unasked.
add_library(fake_cuda_driver SHARED support/fake_cuda_driver.cc)
set_target_properties(fake_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)

add_library(other_layout MODULE unit/reducer_library.cc)
target_include_directories(other_layout PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(other_layout PRIVATE _GLIBCXX_USE_CXX11_ABI=0)

add_executable(unit_tests
  unit/codec_test.cc unit/custom_test.cc unit/exact_test.cc unit/half_test.cc unit/index_test.cc
  unit/late_driver_test.cc unit/lossless_test.cc unit/packed_pipe_test.cc
  unit/planner_test.cc unit/queue_test.cc unit/reduce_test.cc
  unit/report_test.cc unit/settings_test.cc unit/shards_test.cc unit/stores_test.cc
  unit/threads_test.cc unit/view_test.cc
  verifier/levels_test.cc verifier/schedules_test.cc verifier/verifier.cc verifier/verifier_test.cc)
target_link_libraries(unit_tests PRIVATE allfold_objects allfold_test_support GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE ALLFOLD_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           FAKE_DRIVER="$<TARGET_FILE:fake_cuda_driver>"
                           OTHER_LAYOUT="$<TARGET_FILE:other_layout>")
add_dependencies(unit_tests fake_cuda_driver other_layout)

set(threaded ThreadPool.*:DeferredCalls.*)
allfold_test(unit COMMAND unit_tests
                          --gtest_filter=-Full*:Apart*:Reducers.*:Schedules.*:${threaded})
allfold_test(unit.threads COMMAND unit_tests --gtest_filter=${threaded})
allfold_test(late_driver COMMAND unit_tests --gtest_filter=ApartLateDriver.*)
allfold_test(schedules COMMAND unit_tests --gtest_filter=Schedules.*)
allfold_test(schedules.1024 FULL COMMAND unit_tests --gtest_filter=FullSchedules.*)
foreach(isa portable neon avx2 avx512 avx512fp16)
  allfold_test(reducers.${isa} ENVIRONMENT ALLFOLD_ISA=${isa}
               COMMAND unit_tests --gtest_filter=Reducers.*)
  allfold_test(reducers.${isa}.every_pair FULL ENVIRONMENT ALLFOLD_ISA=${isa}
               COMMAND unit_tests --gtest_filter=FullReducers.*)
  allfold_test(reducers.${isa}.fuzz FULL ENVIRONMENT ALLFOLD_ISA=${isa}
               COMMAND unit_tests --gtest_filter=FullFuzz.*)
  set_tests_properties(reducers.${isa} reducers.${isa}.every_pair reducers.${isa}.fuzz PROPERTIES
                       SKIP_REGULAR_EXPRESSION "this CPU has no")
endforeach()

# Debian's NumPy is for Debian's Python, which need not be the first on the path.
find_program(ALLFOLD_PYTHON python3 HINTS /usr/bin REQUIRED)
add_library(scalar_exports MODULE tools/scalar_exports.cc)
target_link_libraries(scalar_exports PRIVATE allfold::allfold)
allfold_test(scalar ENVIRONMENT EXPORTS=$<TARGET_FILE:scalar_exports>
             COMMAND ${ALLFOLD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/tools/scalar_test.py)

allfold_test(refusals COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/refusals_test.sh ${CMAKE_CXX_COMPILER})

set(run_ranks ${PROJECT_SOURCE_DIR}/scripts/run-ranks)
add_library(allfold_world STATIC ranks/world.cc)
target_link_libraries(allfold_world PUBLIC allfold::allfold allfold_test_support)
add_library(allfold_rank_tests OBJECT
  ranks/agreement_test.cc ranks/allocation_test.cc ranks/allreduce_test.cc ranks/async_test.cc
  ranks/blocks_test.cc ranks/exact_test.cc ranks/shards_test.cc ranks/split_test.cc ranks/threads_test.cc
  ranks/collectives_test.cc ranks/custom_test.cc ranks/faults_test.cc ranks/resources_test.cc
  ranks/compression_test.cc ranks/link_test.cc ranks/lossless_test.cc
  ranks/machine_test.cc ranks/shared_buffers_test.cc ranks/types_test.cc
  ranks/buffer_reducers_test.cc ranks/send_receive_test.cc ranks/views_test.cc support/allocations.cc)
target_link_libraries(allfold_rank_tests PUBLIC allfold_world PRIVATE allfold_private)

# Runs an engine's suite on a layout of scripts/run-ranks.
function(allfold_ranks_test name engine layout)
  cmake_parse_arguments(PARSE_ARGV 3 test FULL FILTER ENVIRONMENT)
  if(NOT test_FILTER)
    set(test_FILTER "-Full*:Allocations*:Apart*")
  endif()
  string(REPLACE "+" ";" hosts ${layout})
  list(LENGTH hosts host_count)
  if(host_count GREATER 1)
    list(APPEND test_ENVIRONMENT EXPECTED_HOSTS=${host_count})
  endif()
  set(launcher ${run_ranks})
  if(engine STREQUAL mpi)
    list(APPEND launcher --mpi)
  endif()
  set(full "")
  if(test_FULL)
    set(full FULL)
  endif()
  allfold_test(${name}.${layout} ${full} PROCESSORS 2 ENVIRONMENT ${test_ENVIRONMENT}
               COMMAND ${launcher} ${layout} ${CMAKE_CROSSCOMPILING_EMULATOR}
                       $<TARGET_FILE:${engine}_tests> --gtest_filter=${test_FILTER})
endfunction()

if(ALLFOLD_GLOO)
  add_library(allfold_gloo_world OBJECT ranks/gloo_main.cc)
  target_link_libraries(allfold_gloo_world PUBLIC allfold_world allfold::gloo)
  add_subdirectory(cuda)

  add_executable(gloo_tests ranks/gloo_test.cc)
  target_link_libraries(gloo_tests PRIVATE allfold_rank_tests allfold_gloo_world)
  foreach(layout 1 3)
    allfold_ranks_test(gloo gloo ${layout})
  endforeach()
  foreach(layout 2 4 5 6 7 8 9 2+2 3+2 1+1+1)
    allfold_ranks_test(gloo gloo ${layout} FULL)
  endforeach()
  # Stages with ordinary stores, as on Arm.
  allfold_ranks_test(gloo.portable gloo 3 FILTER Blocks.* ENVIRONMENT ALLFOLD_ISA=portable)
  allfold_ranks_test(gloo.bound_buffers.quick gloo 2 FILTER Allreduce.*:Collectives.*:SendReceive.*
                     ENVIRONMENT ALLFOLD_GLOO_SYNC=0)
  foreach(layout 2 5 2+2)
    allfold_ranks_test(gloo.bound_buffers gloo ${layout} FULL ENVIRONMENT ALLFOLD_GLOO_SYNC=0)
  endforeach()
  allfold_ranks_test(gloo.lossless gloo 5 FULL ENVIRONMENT ALLFOLD_COMPRESS=lossless)
  allfold_ranks_test(gloo.allocations gloo 2 FULL FILTER Allocations.*)
  allfold_ranks_test(gloo.bound_buffers.allocations gloo 2 FULL FILTER Allocations.*
                     ENVIRONMENT ALLFOLD_GLOO_SYNC=0)
  # They mostly wait for Gloo's I/O thread, so they can run together.
  set_tests_properties(gloo.allocations.2 gloo.bound_buffers.allocations.2 PROPERTIES PROCESSORS 1)
  allfold_ranks_test(gloo.huge gloo 2 FULL FILTER Full*)

  add_executable(job_tests jobs/connections_test.cc jobs/containers_test.cc jobs/deaths_test.cc
                           jobs/job.cc jobs/levels_test.cc jobs/messages_test.cc jobs/mixer.cc
                           jobs/random_test.cc jobs/set_up_test.cc jobs/shared_buffers_test.cc
                           support/allocations.cc)
  target_link_libraries(job_tests PRIVATE allfold::gloo allfold_test_support GTest::gtest_main)
  foreach(suite Deaths Stops Aborts Limits Containers Random Threads SetUp Connections Levels Messages
                Sharing)
    string(TOLOWER ${suite} name)
    allfold_test(jobs.${name} PROCESSORS 2 COMMAND job_tests --gtest_filter=${suite}.*)
  endforeach()
  set_tests_properties(jobs.containers PROPERTIES SKIP_REGULAR_EXPRESSION "not allow namespaces")
  allfold_test(jobs.faults FULL PROCESSORS 2 COMMAND job_tests --gtest_filter=FullDeaths.*:FullStops.*:FullSetUp.*)
  allfold_test(jobs.long FULL PROCESSORS 2 COMMAND job_tests --gtest_filter=Full*-FullDeaths.*:FullStops.*:FullSetUp.*)
endif()

if(ALLFOLD_MPI AND ALLFOLD_GLOO)
  add_executable(mpi_tests ranks/mpi_main.cc ranks/mpi_test.cc)
  target_link_libraries(mpi_tests PRIVATE allfold_rank_tests allfold::mpi gloo)
  target_include_directories(mpi_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  foreach(layout 1 3 2+2)
    allfold_ranks_test(mpi mpi ${layout})
  endforeach()
  foreach(layout 2 4 6 9 1+1+1 1+3)
    allfold_ranks_test(mpi mpi ${layout} FULL)
  endforeach()
  allfold_ranks_test(mpi.tcp mpi 2 ENVIRONMENT OMPI_MCA_btl=tcp,self)
  allfold_ranks_test(mpi.threads mpi 3 FILTER Async*:SendReceive.* ENVIRONMENT MPI_THREADS=1)
  allfold_ranks_test(mpi.link mpi 2 FILTER ApartLink.*)
  foreach(layout 2 3)
    allfold_ranks_test(mpi.allocations mpi ${layout} FULL FILTER Allocations*)
  endforeach()
  foreach(layout 8 64 192)
    allfold_ranks_test(mpi.scale mpi ${layout} FULL FILTER Resources.EveryCollective*)
  endforeach()
  allfold_ranks_test(mpi.scale.long_messages mpi 64 FULL FILTER ApartMessages.AreLong*)
  allfold_ranks_test(mpi.scale.few_messages mpi 120 FULL FILTER ApartMessages.AreFew*)
  allfold_ranks_test(mpi.huge mpi 2 FULL FILTER Full*)
endif()

if(ALLFOLD_EXAMPLES)
  set(run_example ${CMAKE_CURRENT_SOURCE_DIR}/tools/run_example.sh)
  foreach(example IN LISTS ALLFOLD_EXAMPLE_NAMES)
    allfold_test(example.${example} PROCESSORS 2
                 COMMAND ${run_example} $<TARGET_FILE:example_${example}>)
  endforeach()
  allfold_test(example.conjugate_gradient PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/same_on_any_ranks.sh
                       $<TARGET_FILE:example_conjugate_gradient>)
  if(ALLFOLD_GLOO)
    allfold_test(launch ENVIRONMENT PROGRAM=$<TARGET_FILE:example_any_launcher>
                 COMMAND ${ALLFOLD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/tools/launch_test.py)
  endif()
endif()

if(ALLFOLD_BENCH AND ALLFOLD_EXAMPLES AND ALLFOLD_GLOO)
  add_library(spoil_results MODULE tools/spoil_results.cc)
  target_link_libraries(spoil_results PRIVATE MPI::MPI_CXX)
  allfold_test(bench PROCESSORS 2
               ENVIRONMENT BENCH=$<TARGET_FILE:allfold-bench> SPOILER=$<TARGET_FILE:spoil_results>
                           REDUCERS=$<TARGET_FILE:example_reducers>
               COMMAND ${ALLFOLD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/tools/bench_test.py)
endif()
if(ALLFOLD_BENCH)
  add_executable(sim_tests sim/collectives_test.cc sim/model_test.cc sim/ratios_test.cc)
  target_link_libraries(sim_tests PRIVATE allfold_simulator allfold_test_support GTest::gtest_main)
  allfold_test(simulated COMMAND sim_tests --gtest_filter=-Full*)
  allfold_test(simulated.sweep FULL COMMAND sim_tests --gtest_filter=Full*)
  allfold_test(plan_bench FULL COMMAND allfold-plan-bench)
endif()
if(TARGET allfold-set-up-bench)
  allfold_test(set_up_bench COMMAND ${run_ranks} --mpi 3 $<TARGET_FILE:allfold-set-up-bench>)
endif()
if(TARGET allfold-microbench)
  allfold_test(microbench COMMAND ${run_ranks} --mpi 1 $<TARGET_FILE:allfold-microbench>
                                  "--benchmark_filter=/8KiB|fold8.*/4096KiB|divmod|exact.*/32KiB")
  set_tests_properties(microbench PROPERTIES FAIL_REGULAR_EXPRESSION "is wrong|results differ")
endif()

if(ALLFOLD_MPI)
  add_subdirectory(c)
  add_subdirectory(preload)
endif()
if(ALLFOLD_GLOO AND ALLFOLD_MPI)
  add_subdirectory(docs)
endif()
if(ALLFOLD_GLOO AND ALLFOLD_MPI AND ALLFOLD_BENCH)
  add_subdirectory(packages)
  add_subdirectory(release)
endif()

# Whole builds of other kinds, each in a folder of its own.
foreach(preset asan tsan clang)
  allfold_test(build.${preset} FULL PROCESSORS 2
               COMMAND ${CMAKE_COMMAND} -E chdir ${PROJECT_SOURCE_DIR}
                       sh -c "scripts/setup clang-16 && cmake --workflow --preset ${preset}")
endforeach()
foreach(variant analyser separate engines compilers wheel)
  allfold_test(build.${variant} FULL PROCESSORS 2
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/builds/${variant}.sh)
endforeach()
allfold_test(build.arm FULL PROCESSORS 2 COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-arm)
allfold_test(build.mpis FULL PROCESSORS 2 COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-mpis)
allfold_test(build.toolkits FULL PROCESSORS 2 COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-toolkits)
allfold_test(build.python FULL PROCESSORS 2 COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-python --full)
allfold_test(build.python_oldest FULL PROCESSORS 2
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-python --oldest)
