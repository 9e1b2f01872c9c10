# What was written or compiled against the last release must keep working.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
allfold_test(release.source PROCESSORS 2
             COMMAND ${here}/examples_test.sh source ${PROJECT_BINARY_DIR} "${CMAKE_PREFIX_PATH}")
allfold_test(release.binary PROCESSORS 2
             COMMAND ${here}/examples_test.sh binary ${PROJECT_BINARY_DIR} "${CMAKE_PREFIX_PATH}")
allfold_test(release.abi FULL PROCESSORS 2 COMMAND ${here}/abi_test.sh)
