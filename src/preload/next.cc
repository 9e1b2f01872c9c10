#include "preload/next.h"

#include <dlfcn.h>

namespace allfold::preload {
namespace {

void* libraryOf(const void* function) {
  Dl_info owner{};
  return dladdr(function, &owner) != 0 ? owner.dli_fbase : nullptr;
}

}  // namespace

void* findNext(const char* symbol) {
  // dlsym finds the calling library by its return address, so `volatile` keeps this from becoming a
  // tail call.
  void* volatile function = dlsym(RTLD_NEXT, symbol);
  return function;
}

// No tool has a reason to define PMPI_Type_size, so the library that does is MPI.
void* findTool(const char* symbol) {
  void* function = findNext(symbol);
  return libraryOf(function) != libraryOf(findNext("PMPI_Type_size")) ? function : nullptr;
}

}  // namespace allfold::preload
