# The manual's C++ is compiled here. tests/python runs its Python.
set(includes $<TARGET_PROPERTY:allfold_mpi,INTERFACE_INCLUDE_DIRECTORIES>
             $<TARGET_PROPERTY:allfold_gloo,INTERFACE_INCLUDE_DIRECTORIES>)
allfold_test(docs COMMAND ${ALLFOLD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/docs_test.py
                          ${CMAKE_CXX_COMPILER} "-I$<JOIN:${includes}, -I>")
