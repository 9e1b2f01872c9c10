#include "preload/other_mpi.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "base/settings.h"
#include "base/text.h"
#include "preload/next.h"

namespace allfold::preload {
namespace {

/// The libraries of one family have the same handles and constants.
enum class Abi : uint8_t { unknown, openMpi, mpich, standard };

constexpr auto kAbiNames = std::to_array<const char*>(
    {"", "Open MPI", "MPICH or an MPI derived from it", "an MPI with the standard ABI of MPI 5"});

#ifdef MPI_ABI_VERSION
constexpr Abi kOwnAbi = Abi::standard;
#elif defined(OPEN_MPI)
constexpr Abi kOwnAbi = Abi::openMpi;
#else
constexpr Abi kOwnAbi = Abi::mpich;
#endif

// A library with the standard ABI is recognised by its name, which the standard fixes. Open MPI and
// MPICH are each recognised by a symbol of their own.
Abi abiOf(void* library, std::string_view path) {
  return path.find("libmpi_abi.") != std::string_view::npos ? Abi::standard
         : dlsym(library, "ompi_mpi_comm_world") != nullptr ? Abi::openMpi
         : dlsym(library, "MPIR_Dup_fn") != nullptr         ? Abi::mpich
                                                            : Abi::unknown;
}

struct OtherMpi {
  std::string path;
  Abi abi = Abi::unknown;
};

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

/// A loaded MPI library of another family. Its path is empty if there is none.
OtherMpi findOther() {
  OtherMpi found;
  for (const std::string& path : loadedLibraries()) {
    if (void* library = path.find("libmpi") != std::string::npos
                            ? dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)
                            : nullptr) {
      if (Dl_info owner{}; dladdr(dlsym(library, "PMPI_Type_size"), &owner) != 0) {
        const Abi abi = abiOf(library, owner.dli_fname);
        found = abi != Abi::unknown && abi != kOwnAbi ? OtherMpi{owner.dli_fname, abi} : found;
      }
      dlclose(library);
    }
  }
  dlerror();  // The program's own next dlerror() must not report this search.
  return found;
}

// Warns of another MPI, and returns whether the calls go to it. The preload loads the MPI that it
// was built for, so the program's MPI comes first in the search order only if the program is linked
// to it.
bool findAndSay() noexcept try {
  static std::atomic_flag said;  // Sequentially consistent: it is rare.
  const auto [other, abi] = findOther();
  if (other.empty()) {
    return false;
  }
  Dl_info first{};
  const bool inUse = dladdr(findNext("PMPI_Type_size"), &first) != 0 && other == first.dli_fname;
  if (!said.test_and_set()) {
    detail::logLine(detail::concat(
        "the preload was built for ", kAbiNames[static_cast<size_t>(kOwnAbi)],
        ", but the program uses another MPI, ", kAbiNames[static_cast<size_t>(abi)], " (", other,
        "). ", inUse ? "Every call is passed on" : "The two cannot run together",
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
