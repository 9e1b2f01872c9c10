// Tests in this folder are an MPI program that runs under LD_PRELOAD. They use EXPECT, not ASSERT:
// a rank that leaves a test early would keep the others waiting.
#pragma once

#include <mpi.h>

#include <atomic>
#include <functional>
#include <string>

#include "preload/spy.h"
#include "ranks/world.h"

namespace allfold::test {

/// How many the preload has begun on this thread.
inline thread_local int setUps = 0;

/// While set, each reading of std::chrono::steady_clock is a minute later than the last. Afterwards
/// it is right again, since timed waits compare it with the kernel's.
inline std::atomic<bool> timeFlies = false;

/// A duplicate of MPI_COMM_WORLD that returns errors.
class Duplicate {
 public:
  Duplicate() {
    MPI_Comm_dup(MPI_COMM_WORLD, &comm_);
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
  }
  Duplicate(const Duplicate&) = delete;
  Duplicate& operator=(const Duplicate&) = delete;
  ~Duplicate() { MPI_Comm_free(&comm_); }

  operator MPI_Comm() const { return comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

/// One at a time.
class UserOperation {
 public:
  UserOperation(MPI_User_function* function, bool commutes) {
    MPI_Op_create(function, commutes ? 1 : 0, &currentOperation);
  }
  UserOperation(const UserOperation&) = delete;
  UserOperation& operator=(const UserOperation&) = delete;
  ~UserOperation() { MPI_Op_free(&currentOperation); }

  operator MPI_Op() const { return currentOperation; }
};

class DerivedType {
 public:
  /// `make` is one of MPI's constructors.
  template <typename Make, typename... Arguments>
  explicit DerivedType(Make make, Arguments... arguments) {
    make(arguments..., &type_);
    MPI_Type_commit(&type_);
  }
  DerivedType(const DerivedType&) = delete;
  DerivedType& operator=(const DerivedType&) = delete;
  ~DerivedType() { MPI_Type_free(&type_); }

  operator MPI_Datatype() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

bool onOneHost();

/// The first call that `test` makes is the first of its communicator.
inline void onADuplicate(const std::function<void(MPI_Comm)>& test) {
  test(Duplicate());
}

/// Whether allfold takes an allreduce of random floats, and gives the bits of the reference.
testing::AssertionResult takes(MPI_Comm comm, size_t count = 25);

/// Whether `status` is of the class, and its text has all of `words`.
testing::AssertionResult isError(int status, int errorClass,
                                 std::initializer_list<std::string_view> words = {});

int rankIn(MPI_Comm comm);
int ranksIn(MPI_Comm comm);

}  // namespace allfold::test
