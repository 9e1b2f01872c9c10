// Preloaded, it fails chosen allocations and thread creations of allfold's own code. Torch and
// Python keep theirs, since neither survives losing any one of them.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string_view>

namespace {

std::atomic<long> countdown = -1;  // Negative while nothing is to fail.
std::atomic<bool> keepFailing = false;
std::atomic<bool> failed = false;

// The C++ library allocates on behalf of its caller.
bool callerIsAllfold() {
  std::array<void*, 8> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  for (int i = 0; i < depth; ++i) {
    dl_find_object object{};
    if (_dl_find_object(frames[i], &object) != 0) {
      return false;
    }
    const std::string_view path = object.dlfo_link_map->l_name;
    const std::string_view file = path.substr(path.rfind('/') + 1);
    if (!file.starts_with("failing_new") && !file.starts_with("libstdc++")) {
      return file.starts_with("_native.") || file.starts_with("liballfold");
    }
  }
  return false;
}

// pybind11's code is compiled into the extension, and frees an object that is still in use if it
// cannot register it. It runs with the GIL, and collectives run without.
bool holdsGil() {
  static const auto check = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  return check() != 0;
}

bool mustFail() {
  if (countdown < 0 || holdsGil() || !callerIsAllfold()) {
    return false;
  }
  if (countdown > 0) {
    --countdown;
    return false;
  }
  countdown = keepFailing ? 0 : -1;
  failed = true;
  return true;
}

}  // namespace

extern "C" void failAfter(long successes, bool forGood) {
  failed = false;
  keepFailing = forGood;
  countdown = successes;
}

/// Whether anything failed.
extern "C" bool stopFailing() {
  keepFailing = false;
  countdown = -1;
  return failed;
}

void* operator new(size_t bytes) {
  void* memory = mustFail() ? nullptr : std::malloc(bytes > 0 ? bytes : 1);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*start)(void*), void* argument) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return mustFail() ? EAGAIN : real(thread, attributes, start, argument);
}
