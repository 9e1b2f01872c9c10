! Every routine that the preload stands in for, on three ranks, through one of MPI's three interfaces.
#ifdef F08_MODULE
#define HANDLE(kind) type(kind)
#define STATUSES(count) type(MPI_Status) :: statuses(count)
#define STATUS_AT(index) statuses(index)
#define TAG_AT(index) statuses(index)%MPI_TAG
#define LAST
#else
#define HANDLE(kind) integer
#define STATUSES(count) integer :: statuses(MPI_STATUS_SIZE, count)
#define STATUS_AT(index) statuses(:, index)
#define TAG_AT(index) statuses(MPI_TAG, index)
#define LAST , error
#endif
#ifdef HAS_GET_STATUS_ALL
#define WAYS 10
#else
#define WAYS 9
#endif

module under_test
#if defined(F08_MODULE)
  use mpi_f08
#elif defined(F90_MODULE)
  use mpi
#endif
  implicit none
#ifdef F77_HEADER
  include 'mpif.h'
#endif
  integer :: rank, error = -1

contains

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what

    if (.not. condition) then
      print *, "wrong on rank", rank, ": ", what
      call MPI_Abort(MPI_COMM_WORLD, 1, error)
    end if
  end subroutine

  ! Writes the digits of the one operand before those of the other.
#ifdef F08_MODULE
  subroutine join(lower_address, upper_address, count, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    type(c_ptr), value :: lower_address, upper_address
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: lower(:), upper(:)

    call c_f_pointer(lower_address, lower, [count])
    call c_f_pointer(upper_address, upper, [count])
#else
  subroutine join(lower, upper, count, datatype)
    integer :: count, datatype, lower(count), upper(count)
#endif
    call expect(datatype == MPI_INTEGER, "the datatype of an operation")
    upper = lower*merge(100, 10, upper > 9) + upper
  end subroutine

  subroutine reductions()
    double precision :: values(3), pair(2), best(2)
    complex :: z
    logical :: flags(2)
    integer :: numbers(6), own(3)
    HANDLE(MPI_Op) :: op
    HANDLE(MPI_Datatype) :: precise

    values = [1d16, 1d0, -1d16]
    call MPI_Allreduce(MPI_IN_PLACE, values(rank + 1), 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    call expect(error == MPI_SUCCESS .and. values(rank + 1) == 0, "the one order")
    z = cmplx(rank, 1)
    call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD LAST)
    call expect(z == (3, 3), "COMPLEX")
    flags = [.true., rank == 1]
    call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD LAST)
    call expect(all(flags .eqv. [.true., .false.]), "LOGICAL")
    pair = [dble(mod(rank, 2)), dble(rank)]
    call MPI_Reduce(pair, best, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, 2, MPI_COMM_WORLD LAST)
    call expect(rank /= 2 .or. all(best == 1), "MPI_MAXLOC")
    call MPI_Type_create_f90_real(15, 300, precise LAST)
    call MPI_Allreduce(pair, best, 2, precise, MPI_MAX, MPI_COMM_WORLD LAST)
    call expect(all(best == [1, 2]), "a type of a chosen precision")

    call MPI_Op_create(join, .false., op LAST)
    own = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, own, 3, MPI_INTEGER, op, MPI_COMM_WORLD LAST)
    call expect(all(own == 123), "a user's operation")
    call MPI_Op_free(op LAST)

    numbers = [1, 2, 3, 4, 5, 6]
    call MPI_Reduce_scatter_block(numbers, own, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD LAST)
    call expect(own(2) == 6*(rank + 1), "MPI_Reduce_scatter_block")
    call MPI_Reduce_scatter(MPI_IN_PLACE, numbers, [1, 2, 3], MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD LAST)
    call expect(numbers(1) == 3*2**rank, "MPI_Reduce_scatter")
    call MPI_Scan(MPI_IN_PLACE, own(3), 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD LAST)
    call expect(own(3) == 123*(rank + 1), "MPI_Scan")
  end subroutine

  subroutine exchanges()
    integer, parameter :: ones(3) = 1, backwards(3) = [2, 1, 0]
    integer :: in(3), out(3)
    integer, volatile :: far
    integer(MPI_ADDRESS_KIND) :: address(1)
    character(5) :: word
    HANDLE(MPI_Datatype) :: absolute, types(3)

    word = merge("hello", "     ", rank == 1)
    call MPI_Bcast(word, 5, MPI_CHARACTER, 1, MPI_COMM_WORLD LAST)
    call expect(word == "hello", "MPI_Bcast")
    far = rank
    call MPI_Get_address(far, address(1) LAST)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute LAST)
    call MPI_Type_commit(absolute LAST)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 2, MPI_COMM_WORLD LAST)
    call expect(far == 2, "MPI_BOTTOM")
    call MPI_Type_free(absolute LAST)

    in = 10*rank + [0, 1, 2]
    out = in
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 1, MPI_INTEGER, MPI_COMM_WORLD LAST)
    call expect(all(out == [0, 11, 22]), "MPI_Allgather")
    call MPI_Allgatherv(in, 1, MPI_INTEGER, out, ones, backwards, MPI_INTEGER, MPI_COMM_WORLD LAST)
    call expect(all(out == [20, 10, 0]), "MPI_Allgatherv")
    call MPI_Alltoall(in, 1, MPI_INTEGER, out, 1, MPI_INTEGER, MPI_COMM_WORLD LAST)
    call expect(all(out == [0, 10, 20] + rank), "MPI_Alltoall")
    call MPI_Alltoallv(in, ones, backwards, MPI_INTEGER, out, ones, backwards, MPI_INTEGER, MPI_COMM_WORLD LAST)
    call expect(all(out == [22, 12, 2] - rank), "MPI_Alltoallv")
    types = MPI_INTEGER
    call MPI_Alltoallw(in, ones, [0, 4, 8], types, out, ones, [0, 4, 8], types, MPI_COMM_WORLD LAST)
    call expect(all(out == [0, 10, 20] + rank), "MPI_Alltoallw")
    call MPI_Gather(in, 1, MPI_INTEGER, out, 1, MPI_INTEGER, 1, MPI_COMM_WORLD LAST)
    call expect(rank /= 1 .or. all(out == [0, 10, 20]), "MPI_Gather")
    call MPI_Gatherv(in, 1, MPI_INTEGER, out, ones, backwards, MPI_INTEGER, 1, MPI_COMM_WORLD LAST)
    call expect(rank /= 1 .or. all(out == [20, 10, 0]), "MPI_Gatherv")
    call MPI_Scatter(in, 1, MPI_INTEGER, out, 1, MPI_INTEGER, 2, MPI_COMM_WORLD LAST)
    call expect(out(1) == 20 + rank, "MPI_Scatter")
    call MPI_Scatterv(in, ones, backwards, MPI_INTEGER, out, 1, MPI_INTEGER, 2, MPI_COMM_WORLD LAST)
    call expect(out(1) == 22 - rank, "MPI_Scatterv")
    call MPI_Barrier(MPI_COMM_WORLD LAST)
  end subroutine

  ! An allreduce, and a message whose status must arrive too.
  subroutine complete(comm, way, count)
    HANDLE(MPI_Comm), intent(in) :: comm
    integer, intent(in) :: way, count
    real, volatile :: values(count)
    integer, volatile :: message
    HANDLE(MPI_Request) :: requests(2)
    STATUSES(2)
    integer :: index, ended, indices(2), tag, place
    logical :: done

    values = rank
    tag = -1
    call MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_REAL, MPI_SUM, comm, requests(1) LAST)
    call MPI_Irecv(message, 1, MPI_INTEGER, mod(rank + 1, 3), 7, comm, requests(2) LAST)
    call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 2, 3), 7, comm LAST)
    do while (requests(1) /= MPI_REQUEST_NULL .or. requests(2) /= MPI_REQUEST_NULL)
      index = merge(1, 2, requests(1) /= MPI_REQUEST_NULL)
      done = .true.
      select case (way)
      case (1)
        call MPI_Wait(requests(index), STATUS_AT(2) LAST)
      case (2)
        call MPI_Test(requests(index), done, STATUS_AT(2) LAST)
      case (3)
        call MPI_Waitall(2, requests, statuses LAST)
        index = 2
      case (4)
        call MPI_Testall(2, requests, done, statuses LAST)
        index = 2
      case (5)
        call MPI_Waitany(2, requests, index, STATUS_AT(2) LAST)
      case (6)
        call MPI_Testany(2, requests, index, done, STATUS_AT(2) LAST)
      case (7, 8)
        if (way == 7) call MPI_Waitsome(2, requests, ended, indices, statuses LAST)
        if (way == 8) call MPI_Testsome(2, requests, ended, indices, statuses LAST)
        place = maxloc(indices(:ended), 1)
        if (tag == -1 .and. requests(2) == MPI_REQUEST_NULL) tag = TAG_AT(place)
        done = .false.
      case (9)
        call MPI_Request_get_status(requests(index), done, STATUS_AT(2) LAST)
        if (done) call MPI_Wait(requests(index), MPI_STATUS_IGNORE LAST)
        if (done) call MPI_Waitall(0, requests, MPI_STATUSES_IGNORE LAST)
#ifdef HAS_GET_STATUS_ALL
      case (10)
        call MPI_Request_get_status_all(2, requests, done, statuses LAST)
        if (done) call MPI_Waitall(2, requests, statuses LAST)
        index = 2
#endif
      end select
      ! The mpi_f08 of MPICH 4.0 counts indices from 0, so the handle tells which request has ended.
      if (way == 5 .or. way == 6) index = merge(2, 1, tag == -1 .and. requests(2) == MPI_REQUEST_NULL)
      if (done .and. index == 2) tag = TAG_AT(2)
    end do
    call expect(all(values == 3) .and. message == mod(rank + 1, 3) .and. tag == 7, "a request")
  end subroutine
end module

program fortran_test
  use under_test
  implicit none
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Request) :: request
  integer :: way

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank LAST)
  call reductions()
  call exchanges()
  call MPI_Comm_idup(MPI_COMM_WORLD, comm, request LAST)
  call MPI_Wait(request, MPI_STATUS_IGNORE LAST)
  do way = 1, WAYS
    call complete(comm, way, 2)
    call complete(MPI_COMM_WORLD, way, 2)
    call complete(MPI_COMM_WORLD, way, 20000)
  end do
  call MPI_Comm_free(comm LAST)
  call expect(comm == MPI_COMM_NULL, "MPI_Comm_free")
  call MPI_Finalize(error)
end program
