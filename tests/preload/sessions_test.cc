// A program that uses MPI's sessions, and calls MPI_Init only if it is given an argument.
#include <mpi.h>

#include <cmath>
#include <iostream>
#include <vector>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

namespace {

// Of MPI's own operations and allfold's, only allfold's always keep a NaN.
bool isTaken(MPI_Comm comm, int count) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  std::vector<float> values(static_cast<size_t>(count), static_cast<float>(rank + 1));
  values[static_cast<size_t>(rank)] = NAN;
  MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_MAX, comm);
  return std::isnan(values[0]) && std::isnan(values[1]) && std::isnan(values[2]) &&
         values.back() == 3;
}

bool worksInASession() {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  bool right = true;
  for (int life = 0; life < 3; ++life) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_create_from_group(group, "allfold.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    for (const int count : {4, 3'000'000, 4}) {
      right = isTaken(comm, count) && right;
    }
    MPI_Comm_free(&comm);
  }
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
  return right;
}

// Opening a session is local, so it must not change a rank's route.
bool worksBesideTheWorld() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  bool right = isTaken(MPI_COMM_WORLD, 4);
  MPI_Session session = MPI_SESSION_NULL;
  if (rank == 0) {
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  }
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
  right = isTaken(comm, 4) && right;
  MPI_Comm_free(&comm);
  right = worksInASession() && right;
  if (rank == 0) {
    MPI_Session_finalize(&session);
  }
  MPI_Finalize();
  return right;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return (argc > 1 ? worksBesideTheWorld() : worksInASession()) ? 0 : 1;
}

#else

int main() {
  std::cout << "skipped: this MPI has no sessions\n";
  return 77;
}

#endif
