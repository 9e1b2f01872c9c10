#include "preload/other_mpi.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

#include <atomic>
#include <string>
#include <vector>

#include "base/settings.h"
#include "base/text.h"

namespace allfold::preload {
namespace {

struct Mpi {
  const char* name;
  const char* symbol;  // Which only that family's libraries define.
};

constexpr Mpi kOpenMpi{"Open MPI", "ompi_mpi_comm_world"};
constexpr Mpi kMpich{"MPICH or an MPI derived from it", "MPIR_Dup_fn"};

#ifdef OPEN_MPI
constexpr Mpi kOwn = kOpenMpi;
constexpr Mpi kOther = kMpich;
#else
constexpr Mpi kOwn = kMpich;
constexpr Mpi kOther = kOpenMpi;
#endif

std::vector<std::string> loadedLibraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t /*size*/, void* list) {
    try {
      static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
      return 0;
    } catch (const std::exception&) {
      return 1;
    }
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

/// The path of a loaded MPI library of the other family, or an empty one.
std::string findOther() {
  std::string found;
  for (const std::string& path : loadedLibraries()) {
    if (void* library = path.find("libmpi") != std::string::npos
                            ? dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)
                            : nullptr) {
      if (Dl_info owner{}; dlsym(library, kOther.symbol) != nullptr &&
                           dladdr(dlsym(library, "PMPI_Init"), &owner) != 0) {
        found = owner.dli_fname;
      }
      dlclose(library);
    }
  }
  dlerror();  // The program's own next dlerror() must not report this search.
  return found;
}

// The preload brings its own MPI along. The program's comes first only if it is linked to it.
bool findAndSay() noexcept try {
  static std::atomic_flag said;  // Sequentially consistent: it is rare.
  const std::string other = findOther();
  if (other.empty()) {
    return false;
  }
  Dl_info first{};
  const bool inUse = dladdr(dlsym(RTLD_NEXT, "PMPI_Init"), &first) != 0 && other == first.dli_fname;
  if (!said.test_and_set()) {
    detail::logLine(
        detail::concat("the preload was built for ", kOwn.name,
                       ", but the program uses another MPI, ", kOther.name, " (", other, "). ",
                       inUse ? "Every call is passed on" : "The two cannot run together",
                       "; build allfold against the program's MPI."));
  }
  return inUse;
} catch (const std::exception&) {
  return false;
}

}  // namespace

bool runsUnderOtherMpi = findAndSay();

void checkForOtherMpi() noexcept {
  findAndSay();
}

}  // namespace allfold::preload
