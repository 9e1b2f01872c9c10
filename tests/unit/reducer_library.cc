// A library of reducers. With another standard library's strings, it has another layout.
#include <allfold/custom.h>

#include <cstdlib>

ALLFOLD_REDUCERS() {
  std::abort();  // It must be refused before this.
}
