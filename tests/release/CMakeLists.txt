# What was written against the last release must keep working once it is rebuilt.
allfold_test(release.examples FULL PROCESSORS 2 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.sh
                                                   ${PROJECT_BINARY_DIR} "${CMAKE_PREFIX_PATH}")

# So must what users stored with it. tests/python opens compression_state.pickle.
allfold_test(release.stored COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/stored_test.sh)
