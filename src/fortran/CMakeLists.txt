allfold_library(allfold_fortran fortran allfold.f90 routines.cc)
set(modules ${CMAKE_CURRENT_BINARY_DIR}/modules)
set(installed_modules ${CMAKE_INSTALL_INCLUDEDIR}/allfold/fortran)
set_target_properties(allfold_fortran PROPERTIES Fortran_MODULE_DIRECTORY ${modules})
target_include_directories(allfold_fortran INTERFACE $<BUILD_INTERFACE:${modules}>
                                                     $<INSTALL_INTERFACE:${installed_modules}>)
target_include_directories(allfold_fortran SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
target_compile_definitions(allfold_fortran PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS})
target_link_libraries(allfold_fortran PRIVATE ${MPI_CXX_LIBRARIES} PUBLIC allfold_c)
allfold_link_by_file(allfold_fortran allfold)
install(FILES ${modules}/allfold.mod DESTINATION ${installed_modules})

# The layout of array descriptors must come from the Fortran compiler's own header. The header is
# copied to a folder of its own, because Clang has one of the same name, and cannot use the other
# headers beside it.
execute_process(COMMAND ${CMAKE_Fortran_COMPILER} -print-file-name=include
                OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE)
configure_file(${headers}/ISO_Fortran_binding.h descriptors/ISO_Fortran_binding.h COPYONLY)
target_include_directories(allfold_fortran SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/descriptors)
