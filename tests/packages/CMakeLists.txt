set(here ${CMAKE_CURRENT_SOURCE_DIR})
allfold_test(packages.install FULL PROCESSORS 2
             COMMAND ${here}/install_test.sh ${PROJECT_BINARY_DIR} "${CMAKE_PREFIX_PATH}")
allfold_test(packages.deb FULL COMMAND ${here}/deb_test.sh ${PROJECT_BINARY_DIR})
allfold_test(packages.fetch FULL PROCESSORS 2 COMMAND ${here}/fetch_test.sh)
