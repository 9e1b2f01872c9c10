! The Fortran module, on three ranks.
program fortran_test
  use, intrinsic :: iso_c_binding, only: c_f_pointer, c_loc
  use, intrinsic :: iso_fortran_env
  use allfold
  use mpi
  implicit none

  type(allfold_comm) :: comm
  integer :: rank, ranks, status, failures

  failures = 0
  rank = -1
  call allfold_comm_from_mpi(MPI_COMM_WORLD, comm, status)
  call refused("MPI")
  call MPI_Init(status)
  call allfold_comm_from_mpi(MPI_COMM_WORLD, comm, status)
  call allfold_comm_rank(comm, rank, status)
  call allfold_comm_size(comm, ranks, status)
  call expect(ranks == 3, "size")
  call test_types()
  call test_types_with_gaps()
  call test_operations()
  call test_blocks()
  call test_exact_sums()
  call test_errors()
  call test_split()
  call MPI_Finalize(status)
  if (failures > 0) error stop

contains

  subroutine fail(what)
    character(*), intent(in) :: what

    print *, what, " fails on rank", rank, "; last error: ", allfold_error_message()
    failures = failures + 1
  end subroutine

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what

    if (status /= ALLFOLD_SUCCESS .or. .not. condition) call fail(what)
  end subroutine

  subroutine refused(words)
    character(*), intent(in) :: words

    if (status /= ALLFOLD_ERROR_INVALID_ARGUMENT) call fail(words)
    if (index(allfold_error_message(), words) == 0) call fail(words)
  end subroutine

  subroutine test_types()
    type :: point
      integer :: id
      real(real64) :: x
    end type
    integer(int8) :: small
    integer(int64) :: large
    real(real64) :: grid(4, 3), none(0)
    complex :: z
    logical :: flags(2)
    character(5) :: word
    type(point) :: points(3)

    call allfold_allreduce(comm, int(-rank, int8), small, ALLFOLD_MIN, status)
    call expect(small == -2, "int8")
    call allfold_allreduce(comm, 2_int64**40, large, ALLFOLD_SUM, status)
    call expect(large == 3*2_int64**40, "int64")
    grid = 1
    call allfold_allreduce(comm, grid(1:4:2, 2:), ALLFOLD_SUM, status)
    call expect(nint(sum(grid)) == 20 .and. nint(grid(3, 3)) == 3, "a section")
    call allfold_allreduce(comm, none, ALLFOLD_SUM, status)
    call expect(.true., "an empty array")
    call allfold_allreduce(comm, cmplx(rank, 1), z, ALLFOLD_SUM, status)
    call expect(abs(z - (3, 3)) < tiny(1.0), "complex")
    call allfold_allreduce(comm, [.true., rank == 1], flags, ALLFOLD_LOGICAL_AND, status)
    call expect(flags(1) .and. .not. flags(2), "logical")
    word = merge("hello", "     ", rank == 1)
    call allfold_broadcast(comm, word, 1, status)
    call expect(word == "hello", "character")
    call allfold_allgather(comm, point(rank, 0.5d0), points, status)
    call expect(all(points%id == [0, 1, 2]), "a derived type")
    call allfold_allreduce(comm, points, ALLFOLD_SUM, status)
    call refused("register a reducer")
  end subroutine

  ! gfortran does not pack a component of an array, as it does a section.
  subroutine test_types_with_gaps()
    type :: point
      real(real64) :: x, y
      integer :: count
      logical :: flag
    end type
    type(point) :: a(4), b(4), counts(3)
    complex :: z(3)
    real(real64) :: total
    integer :: i, out(6)
    integer, target, volatile :: words(4)
    logical, pointer :: flags(:)

    a = [(point(i, -1, -1, .false.), i=1, 4)]
    b = a
    call allfold_allreduce(comm, a%x, ALLFOLD_SUM, status)
    call expect(all(nint(a%x) == [3, 6, 9, 12]) .and. all(nint(a%y) == -1), "a component")
    call allfold_allreduce(comm, b(4:1:-1)%x, a%y, ALLFOLD_MAX, status)
    call expect(all(nint(a%y) == [4, 3, 2, 1]) .and. nint(a(2)%x) == 6, "a component, backwards")
    call allfold_exact_dot(comm, b%x, a%y, total, status)
    call expect(nint(total) == 60, "exact_dot of components")
    a%count = rank
    call allfold_broadcast(comm, a%count, 2, status)
    call expect(all(a%count == 2) .and. .not. any(a%flag), "broadcast of a component")
    z = (1, 2)
    call allfold_allreduce(comm, z%im, ALLFOLD_SUM, status)
    call expect(all(abs(z - (1, 6)) < tiny(1.0)), "imaginary parts")
    counts = [(point(0, 0, i, .false.), i=1, 3)]
    call allfold_allgatherv(comm, a(:rank + 1)%count, out, counts%count, status)
    call expect(all(out == 2), "counts that are a component")

    ! As other compilers, and C, may write .true.
    words = [rank + 1, -1, 0, 256]
    call c_f_pointer(c_loc(words), flags, [4])
    call allfold_allreduce(comm, flags, ALLFOLD_LOGICAL_AND, status)
    call expect(all(words == [1, 1, 0, 1]), "logicals that are not 1")
  end subroutine

  subroutine test_operations()
    integer, parameter :: ops(12) = [ALLFOLD_SUM, ALLFOLD_PRODUCT, ALLFOLD_MAX, ALLFOLD_MIN, &
                                     ALLFOLD_AVG, ALLFOLD_BIT_AND, ALLFOLD_BIT_OR, ALLFOLD_BIT_XOR, &
                                     ALLFOLD_LOGICAL_AND, ALLFOLD_LOGICAL_OR, &
                                     ALLFOLD_LOGICAL_XOR, ALLFOLD_MAX_ABS]
    integer, parameter :: values(0:2) = [3, 6, 18]
    real, parameter :: reals(0:2) = [2, -3, 6]
    integer :: results(11), i
    real :: norms(3)

    do i = 1, 11
      call allfold_allreduce(comm, values(rank), results(i), ops(i), status)
    end do
    call expect(all(results == [27, 324, 18, 3, 9, 2, 23, 23, 1, 1, 1]), "operations")
    call allfold_allreduce(comm, reals(rank), norms(1), ops(12), status)
    call allfold_allreduce(comm, reals(rank), norms(2), ALLFOLD_NORM1, status)
    call allfold_allreduce(comm, reals(rank), norms(3), ALLFOLD_NORM2, status)
    call expect(all(nint(norms) == [6, 11, 7]), "norms")
  end subroutine

  subroutine test_blocks()
    integer, parameter :: counts(0:2) = [2, 0, 1]
    integer :: in(3), out(3), one, own(counts(rank)), from_all(counts(rank), 3)

    in = 10*rank + [0, 1, 2]
    call allfold_reduce(comm, in, out, ALLFOLD_SUM, 1, status)
    call expect(rank /= 1 .or. all(out == [30, 33, 36]), "reduce")
    call allfold_reduce_scatter(comm, in, one, ALLFOLD_SUM, status)
    call expect(one == 30 + 3*rank, "reduce_scatter")
    call allfold_gather(comm, in(1), out(:merge(3, 0, rank == 2)), 2, status)
    call expect(rank /= 2 .or. all(out == [0, 10, 20]), "gather")
    call allfold_scatter(comm, in(:merge(3, 0, rank == 2)), one, 2, status)
    call expect(one == 20 + rank, "scatter")
    call allfold_alltoall(comm, in, out, status)
    call expect(all(out == [0, 10, 20] + rank), "alltoall")
    call allfold_reduce_scatterv(comm, in, own, counts, ALLFOLD_SUM, status)
    call expect(all(own >= 30 + 3*rank), "reduce_scatterv")
    call allfold_scatterv(comm, in, own, int(counts, int64), 1, status)
    call allfold_allgatherv(comm, own, out, counts, status)
    call expect(all(out == [10, 11, 12]), "scatterv and allgatherv")
    call allfold_gatherv(comm, own + 1, out, counts, 0, status)
    call expect(rank /= 0 .or. all(out == [11, 12, 13]), "gatherv")
    call allfold_alltoallv(comm, in, from_all, counts, spread(counts(rank), 1, 3), status)
    call expect(all(from_all(:, 3) == own + 10), "alltoallv")
    call allfold_barrier(comm, status)
    call expect(.true., "barrier")
  end subroutine

  subroutine test_exact_sums()
    real(real64) :: total
    real :: single, terms(8)
    real, allocatable :: none(:)
    integer :: last

    terms = 1
    do last = 0, 4, 2
      call allfold_exact_sum(comm, terms(5:merge(last, 6, rank == 1)), single, status)
      call expect(nint(single) == 4, "exact_sum of an empty section")
    end do
    allocate (none(5:2))
    call allfold_exact_sum(comm, none, single, status)
    call expect(nint(single) == 0, "exact_sum of an empty array")
    call allfold_exact_sum(comm, reshape([1d300, 1d0, -1d300, 1d0], [2, 2]), total, status)
    call expect(nint(total) == 6, "exact_sum")
    call allfold_exact_sum(comm, [1e30, 1.0, -1e30], single, status)
    call expect(nint(single) == 3, "exact_sum of floats")
    call allfold_exact_dot(comm, [1d300, 2d0, 1d300], [1d300, 2d0, -1d300], total, status)
    call expect(nint(total) == 12, "exact_dot")
    call allfold_exact_dot(comm, [1.0, 2.0], spread(1.0, 1, merge(1, 2, rank == 1)), single, status)
    call refused("")
  end subroutine

  subroutine test_errors()
    integer :: in(3), out(3)
    real :: other(3)

    in = 1
    call allfold_allreduce(comm, in, out(:merge(2, 3, rank == 1)), ALLFOLD_SUM, status)
    call refused("the output has 2 elements")
    if (allfold_error_rank() /= 1) call fail("the rank of an error")
    call allfold_allreduce(comm, in, other, ALLFOLD_SUM, status)
    call refused("differ in type")
    call allfold_allgatherv(comm, in(1), out, [1, -1, 1], status)
    call refused("negative")
    call allfold_allreduce(comm, in(:rank), ALLFOLD_SUM, status)
    if (status /= ALLFOLD_ERROR_MISMATCH) call fail("a mismatch")
  end subroutine

  subroutine test_split()
    type(allfold_comm) :: alone

    call allfold_comm_split(comm, rank, 0, alone, status)
    call allfold_comm_size(alone, ranks, status)
    call expect(ranks == 1, "split")
    call allfold_comm_abort(alone, status)
    call allfold_barrier(alone, status)
    if (status /= ALLFOLD_ERROR_ABORTED) call fail("abort")
    call allfold_comm_free(alone, status)
    call allfold_comm_free(comm, status)
    call allfold_barrier(comm, status)
    call refused("communicator")
  end subroutine
end program
