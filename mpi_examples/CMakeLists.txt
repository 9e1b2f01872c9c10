set(names)
foreach(source allreduce faster_gloo train custom/arg_max custom/batch_norm custom/in_gloo
               custom/matrix_product custom/modular_sum custom/p_norm)
  cmake_path(GET source FILENAME name)
  list(APPEND names ${name})
  add_executable(example_${name} ${source}.cc)
  target_link_libraries(example_${name} PRIVATE allfold::mpi)
endforeach()
add_executable(example_from_c from_c.c)
target_link_libraries(example_from_c PRIVATE allfold::c)
list(APPEND names from_c)
if(MPI_Fortran_HAVE_F08_MODULE)
  add_executable(example_from_fortran from_fortran.f90)
  target_link_libraries(example_from_fortran PRIVATE allfold::fortran MPI::MPI_Fortran)
  list(APPEND names from_fortran)
endif()
set(ALLFOLD_EXAMPLE_NAMES ${names} PARENT_SCOPE)
target_link_libraries(example_faster_gloo PRIVATE allfold::gloo)
target_link_libraries(example_in_gloo PRIVATE allfold::gloo)

add_executable(example_conjugate_gradient conjugate_gradient.cc)
target_link_libraries(example_conjugate_gradient PRIVATE allfold::mpi)

add_executable(example_recover recover.cc)
target_link_libraries(example_recover PRIVATE allfold::gloo)

add_library(example_reducers MODULE custom/library.cc)
target_link_libraries(example_reducers PRIVATE allfold::allfold)

if(ALLFOLD_CUDA)
  add_executable(example_gpu_allreduce gpu_allreduce.cc)
  target_link_libraries(example_gpu_allreduce PRIVATE allfold::mpi allfold::cuda
                                                      CUDA::cudart_static)
endif()
