// Fortran's arguments as C's. Each arrives as a pointer, in all three of MPI's Fortran interfaces.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <span>
#include <vector>

#include "preload/other_mpi.h"

#ifdef OPEN_MPI
// NOLINTBEGIN(readability-identifier-naming): they are Open MPI's, if it was built with Fortran.
extern "C" [[gnu::weak, gnu::visibility("default")]] int mpi_fortran_in_place_;
extern "C" [[gnu::weak, gnu::visibility("default")]] int mpi_fortran_bottom_;
// NOLINTEND(readability-identifier-naming)
#endif

namespace allfold::preload::fortran {

inline MPI_Fint& integerAt(void* argument) {
  return *static_cast<MPI_Fint*>(argument);
}

/// In MPICH, a handle is the same integer in both languages.
template <typename T>
struct Handle {
  static T fromFortran(MPI_Fint value) { return static_cast<T>(value); }
  static MPI_Fint toFortran(T value) { return value; }
};

#ifdef OPEN_MPI
#define ALLFOLD_HANDLE(type, name)                                               \
  template <>                                                                    \
  struct Handle<type> {                                                          \
    static type fromFortran(MPI_Fint value) { return PMPI_##name##_f2c(value); } \
    static MPI_Fint toFortran(type value) { return PMPI_##name##_c2f(value); }   \
  };                                                                             \
  template <>                                                                    \
  inline constexpr bool kIsHandle<type> = true;
#else
#define ALLFOLD_HANDLE(type, name)
#endif

template <typename T>
inline constexpr bool kIsHandle = false;

ALLFOLD_HANDLE(MPI_Comm, Comm)
ALLFOLD_HANDLE(MPI_Datatype, Type)
ALLFOLD_HANDLE(MPI_Errhandler, Errhandler)
ALLFOLD_HANDLE(MPI_Info, Info)
ALLFOLD_HANDLE(MPI_Op, Op)
ALLFOLD_HANDLE(MPI_Request, Request)
#if OMPI_MAJOR_VERSION >= 5
ALLFOLD_HANDLE(MPI_Session, Session)
#endif

/// Handles that a call may change. Those that it has are written back at the end.
template <typename T>
class Handles {
 public:
  explicit Handles(void* argument, int count = 1)
      : given_(static_cast<MPI_Fint*>(argument), static_cast<size_t>(std::max(count, 0))),
        handles_(2 * given_.size(), &memory_) {
    for (size_t index = 0; index < given_.size(); ++index) {
      handles_[index] = handles_[given_.size() + index] = Handle<T>::fromFortran(given_[index]);
    }
  }
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles() {
    for (size_t index = 0; index < given_.size(); ++index) {
      if (handles_[index] != handles_[given_.size() + index]) {
        given_[index] = Handle<T>::toFortran(handles_[index]);
      }
    }
  }

  operator T*() { return handles_.data(); }

 private:
  std::span<MPI_Fint> given_;
  std::array<std::byte, 1024> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<T> handles_;  // The current ones, and then the first.
};

/// In both MPIs, a status has the same layout in both languages.
inline MPI_Status* statusesAt(void* argument) {
#ifdef OPEN_MPI
  const bool ignored = argument == MPI_F_STATUS_IGNORE || argument == MPI_F_STATUSES_IGNORE;
#else
  const bool ignored = argument == MPI_F08_STATUS_IGNORE || argument == MPI_F08_STATUSES_IGNORE;
#endif
  return ignored ? MPI_STATUS_IGNORE : static_cast<MPI_Status*>(argument);
}

/// The value for a C parameter of type T. A LOGICAL is an int, since all compilers read 1 as true.
template <typename T>
auto convert(void* argument) {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (kIsHandle<T> || !std::is_pointer_v<T>) {
    return Handle<T>::fromFortran(integerAt(argument));
  } else if constexpr (kIsHandle<Pointee>) {
    return Handles<Pointee>(argument);
  } else if constexpr (std::is_same_v<Pointee, MPI_Status>) {
    return statusesAt(argument);
  } else {
#ifdef OPEN_MPI
    if (argument == &mpi_fortran_in_place_ || argument == &mpi_fortran_bottom_) {
      argument = argument == &mpi_fortran_bottom_ ? MPI_BOTTOM : MPI_IN_PLACE;
    }
#endif
    return static_cast<T>(argument);
  }
}

template <typename... Parameters>
int callWith(int (*function)(Parameters...), auto... arguments) {
  return function(convert<Parameters>(arguments)...);
}

/// The body of the Fortran routine `symbol`. Its last argument is optional in mpi_f08.
template <typename... Arguments>
void enter(const char* symbol, auto own, void* error, Arguments... arguments) {
  int status = MPI_ERR_INTERN;
  if (runsUnderOtherMpi || sizeof(MPI_Fint) != sizeof(int)) [[unlikely]] {
    // Not otherwise: it would miss a library that was loaded privately, as by Python.
    static void* const next = dlsym(RTLD_NEXT, symbol);
    if (next != nullptr) {
      reinterpret_cast<void (*)(Arguments..., void*)>(next)(arguments..., error);
      return;
    }
  } else {
    try {
      status = own(arguments...);
    } catch (const std::bad_alloc&) {
      status = MPI_ERR_NO_MEM;
      PMPI_Comm_call_errhandler(MPI_COMM_WORLD, status);
    }
  }
  if (error != nullptr) {
    integerAt(error) = status;
  }
}

}  // namespace allfold::preload::fortran
