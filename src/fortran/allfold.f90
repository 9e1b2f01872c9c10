! allfold for Fortran programs that use MPI. docs/c-and-fortran.md is the guide.
!
! A buffer is a scalar or an array of any rank, and gives the call its type and count. Ranks count
! from 0, as in MPI.
!
! No buffer is declared CONTIGUOUS, because gfortran does not pack every actual argument for such a
! dummy argument. The routines pack the buffers themselves.
module allfold
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: allfold_error_message, allfold_error_rank, allfold_register_reducer
  public :: allfold_comm_from_mpi, allfold_comm_split, allfold_comm_free, allfold_comm_abort
  public :: allfold_comm_rank, allfold_comm_size
  public :: allfold_allreduce, allfold_reduce, allfold_reduce_scatter, allfold_reduce_scatterv
  public :: allfold_broadcast, allfold_allgather, allfold_allgatherv, allfold_gather
  public :: allfold_gatherv, allfold_scatter, allfold_scatterv, allfold_alltoall
  public :: allfold_alltoallv, allfold_barrier, allfold_exact_sum, allfold_exact_dot

  ! The values are those of allfold/c.h.
  integer(c_int), parameter, public :: &
    ALLFOLD_SUCCESS = 0, ALLFOLD_ERROR_INVALID_ARGUMENT = 1, ALLFOLD_ERROR_MISMATCH = 2, &
    ALLFOLD_ERROR_TIMEOUT = 3, ALLFOLD_ERROR_REMOTE = 4, ALLFOLD_ERROR_SYSTEM = 5, &
    ALLFOLD_ERROR_ABORTED = 6
  integer(c_int), parameter, public :: &
    ALLFOLD_SUM = 0, ALLFOLD_PRODUCT = 1, ALLFOLD_MAX = 2, ALLFOLD_MIN = 3, ALLFOLD_AVG = 4, &
    ALLFOLD_BIT_AND = 6, ALLFOLD_BIT_OR = 7, ALLFOLD_BIT_XOR = 8, ALLFOLD_LOGICAL_AND = 9, &
    ALLFOLD_LOGICAL_OR = 10, ALLFOLD_LOGICAL_XOR = 11, ALLFOLD_MAX_ABS = 12, ALLFOLD_NORM1 = 13, &
    ALLFOLD_NORM2 = 14

  type, bind(c), public :: allfold_comm
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  interface
    integer(c_int) function allfold_error_rank() bind(c)
      import
    end function

    subroutine allfold_comm_from_mpi(mpi_comm, comm, status) bind(c, name="allfold_f_comm_from_mpi")
      import
      type(*), intent(in) :: mpi_comm
      type(allfold_comm), intent(out) :: comm
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_comm_split(parent, color, key, comm, status) &
        bind(c, name="allfold_f_comm_split")
      import
      type(allfold_comm), intent(in) :: parent
      integer(c_int), value :: color, key
      type(allfold_comm), intent(out) :: comm
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_comm_free(comm, status) bind(c, name="allfold_f_comm_free")
      import
      type(allfold_comm), intent(inout) :: comm
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_comm_abort(comm, status) bind(c, name="allfold_f_comm_abort")
      import
      type(allfold_comm), intent(in) :: comm
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_comm_rank(comm, rank, status) bind(c, name="allfold_f_comm_rank")
      import
      type(allfold_comm), intent(in) :: comm
      integer(c_int), intent(out) :: rank, status
    end subroutine

    subroutine allfold_comm_size(comm, size, status) bind(c, name="allfold_f_comm_size")
      import
      type(allfold_comm), intent(in) :: comm
      integer(c_int), intent(out) :: size, status
    end subroutine

    subroutine allfold_barrier(comm, status) bind(c, name="allfold_f_barrier")
      import
      type(allfold_comm), intent(in) :: comm
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_reduce(comm, in, out, op, root, status) bind(c, name="allfold_f_reduce")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: op, root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_reduce_scatter(comm, in, out, op, status) &
        bind(c, name="allfold_f_reduce_scatter")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: op
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_broadcast(comm, data, root, status) bind(c, name="allfold_f_broadcast")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(inout), dimension(..) :: data
      integer(c_int), value :: root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_allgather(comm, in, out, status) bind(c, name="allfold_f_allgather")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_gather(comm, in, out, root, status) bind(c, name="allfold_f_gather")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_scatter(comm, in, out, root, status) bind(c, name="allfold_f_scatter")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_alltoall(comm, in, out, status) bind(c, name="allfold_f_alltoall")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_reduce_scatterv(comm, in, out, counts, op, status) &
        bind(c, name="allfold_f_reduce_scatterv")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in, counts
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: op
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_allgatherv(comm, in, out, counts, status) &
        bind(c, name="allfold_f_allgatherv")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in, counts
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_gatherv(comm, in, out, counts, root, status) &
        bind(c, name="allfold_f_gatherv")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in, counts
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_scatterv(comm, in, out, counts, root, status) &
        bind(c, name="allfold_f_scatterv")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in, counts
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: root
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allfold_alltoallv(comm, in, out, send_counts, receive_counts, status) &
        bind(c, name="allfold_f_alltoallv")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in, send_counts, receive_counts
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), intent(out) :: status
    end subroutine
  end interface

  interface allfold_allreduce
    subroutine allreduce_apart(comm, in, out, op, status) bind(c, name="allfold_f_allreduce")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(in), dimension(..) :: in
      type(*), intent(inout), dimension(..) :: out
      integer(c_int), value :: op
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine allreduce_in_place(comm, data, op, status) &
        bind(c, name="allfold_f_allreduce_in_place")
      import
      type(allfold_comm), intent(in) :: comm
      type(*), intent(inout), dimension(..) :: data
      integer(c_int), value :: op
      integer(c_int), intent(out) :: status
    end subroutine
  end interface

  interface allfold_exact_sum
    subroutine exact_sum_double(comm, x, total, status) bind(c, name="allfold_f_exact_sum")
      import
      type(allfold_comm), intent(in) :: comm
      real(c_double), intent(in), dimension(..) :: x
      real(c_double), intent(out) :: total
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine exact_sum_float(comm, x, total, status) bind(c, name="allfold_f_exact_sum_float")
      import
      type(allfold_comm), intent(in) :: comm
      real(c_float), intent(in), dimension(..) :: x
      real(c_float), intent(out) :: total
      integer(c_int), intent(out) :: status
    end subroutine
  end interface

  interface allfold_exact_dot
    subroutine exact_dot_double(comm, x, y, total, status) bind(c, name="allfold_f_exact_dot")
      import
      type(allfold_comm), intent(in) :: comm
      real(c_double), intent(in), dimension(..) :: x, y
      real(c_double), intent(out) :: total
      integer(c_int), intent(out) :: status
    end subroutine

    subroutine exact_dot_float(comm, x, y, total, status) bind(c, name="allfold_f_exact_dot_float")
      import
      type(allfold_comm), intent(in) :: comm
      real(c_float), intent(in), dimension(..) :: x, y
      real(c_float), intent(out) :: total
      integer(c_int), intent(out) :: status
    end subroutine
  end interface

  interface
    type(c_ptr) function c_error_message() bind(c, name="allfold_error_message")
      import
    end function

    integer(c_size_t) function c_length(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function

    integer(c_int) function c_register_reducer(name, bytes, commutes, combine, op) &
        bind(c, name="allfold_f_register_reducer")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: bytes
      logical(c_bool), value :: commutes
      type(c_funptr), value :: combine
      integer(c_int), intent(out) :: op
    end function
  end interface

contains

  ! Returns the message of this thread's last error.
  function allfold_error_message() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(c_error_message(), letters, [c_length(c_error_message())])
    allocate (character(size(letters)) :: message)
    message = transfer(letters, message)
  end function

  ! `element` is any value of the type. `combine` is the C_FUNLOC of a BIND(C) subroutine with the
  ! arguments (left, right, count), of which the last is INTEGER(C_SIZE_T), VALUE.
  subroutine allfold_register_reducer(name, element, commutes, combine, op, status)
    character(*), intent(in) :: name
    class(*), intent(in) :: element
    logical, intent(in) :: commutes
    type(c_funptr), value :: combine
    integer(c_int), intent(out) :: op, status

    status = c_register_reducer(trim(name)//c_null_char, storage_size(element, c_size_t)/8, &
                                logical(commutes, c_bool), combine, op)
  end subroutine
end module
