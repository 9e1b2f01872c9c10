! allfold from Fortran: a sum, a reducer of the program's own, and an exact sum.
module ranges
  use, intrinsic :: iso_c_binding
  implicit none

  type, bind(c) :: range_t
    real(c_double) :: least, most
  end type

contains

  subroutine widen(left, right, count) bind(c)
    integer(c_size_t), value :: count
    type(range_t), intent(inout) :: left(count)
    type(range_t), intent(in) :: right(count)

    left%least = min(left%least, right%least)
    left%most = max(left%most, right%most)
  end subroutine
end module

program from_fortran
  use allfold
  use mpi_f08
  use ranges
  implicit none

  type(allfold_comm) :: comm
  type(range_t) :: span
  integer :: rank, widest, status
  real :: total
  double precision :: exact

  call MPI_Init()
  call allfold_comm_from_mpi(MPI_COMM_WORLD, comm, status)
  call check(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)

  call allfold_allreduce(comm, real(rank + 1), total, ALLFOLD_SUM, status)
  call check(status)

  span = range_t(rank, rank)
  call allfold_register_reducer("range", span, .true., c_funloc(widen), widest, status)
  call check(status)
  call allfold_allreduce(comm, span, widest, status)
  call check(status)

  ! Added in this order, each rank's terms would give 0.
  call allfold_exact_sum(comm, [1d30, 1d0, -1d30], exact, status)
  call check(status)

  if (rank == 0) print '(4(a, i0))', "sum ", nint(total), ", range ", nint(span%least), " to ", &
    nint(span%most), ", exact sum ", nint(exact)
  call allfold_comm_free(comm, status)
  call MPI_Finalize()

contains

  subroutine check(outcome)
    integer, intent(in) :: outcome

    if (outcome /= ALLFOLD_SUCCESS) then
      print '(a)', allfold_error_message()
      call MPI_Abort(MPI_COMM_WORLD, 1)
    end if
  end subroutine
end program
