// Custom reducers by name.
#include "reduce/registry.h"

#include <allfold/custom.h>

#include <dlfcn.h>

#include <deque>
#include <map>
#include <mutex>

#include "base/digest.h"
#include "base/text.h"
#include "base/types.h"

namespace allfold {
namespace detail {
namespace {

struct Registry {
  // Recursive, because a library registers its reducers inside loadReducers().
  std::recursive_mutex mutex;
  std::deque<Custom> reducers;
  std::map<void*, std::vector<Reduction>> libraries;

  const Custom* find(std::string_view name) const {
    const std::string key = normalize(name);
    for (const Custom& custom : reducers) {
      if (normalize(custom.name) == key) {
        return &custom;
      }
    }
    return nullptr;
  }
};

// Never destroyed, since a static communicator may still have calls to finish at exit.
Registry& registry() {
  static auto& instance = *new Registry;
  return instance;
}

constexpr auto kOwnNames = std::to_array<std::string_view>(
    {"ExactSum", "exactSum of doubles", "exactSum of floats", "exactDot of doubles",
     "exactDot of floats", "MPI_MAXLOC", "MPI_MINLOC", "an operation from MPI_Op_create"});

// The id is a digest of everything about a reducer that the ranks must agree on to exchange the
// same messages.
uint32_t idOf(const Custom& custom) {
  const std::string text =
      concat(normalize(custom.name), ' ', custom.type ? allfold::name(*custom.type) : "", ' ',
             custom.steps.partialSize, ' ', custom.commutes, custom.mayThrow, !custom.steps.load,
             !custom.launch, !custom.combineWholeBuffers);
  // Registered reducers have odd ids. Even ids are for reducers outside the registry.
  return shortDigestOf(std::as_bytes(std::span(text))) | 1;
}

void checkLayout(void* handle, const std::filesystem::path& library) {
  void* ask = dlsym(handle, "allfoldReducerLayout");
  if (const uint64_t layout = ask != nullptr ? reinterpret_cast<uint64_t (*)()>(ask)() : 0;
      layout != kReducerLayout) {
    refuse("cannot load reducers from ", library, ": it was built for another layout, with ",
           layout >> 48 != kReducerLayout >> 48 ? "the headers of another version of allfold"
                                                : "another C++ standard library or ABI",
           "; build it again as this allfold was built");
  }
}

}  // namespace

Reduction addReducer(std::string_view name, Custom custom) try {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (normalize(name).empty()) {
    refuse("a reducer needs a name");
  }
  if (isOpName(name)) {
    refuse("the name '", name, "' belongs to a built-in operation");
  }
  if (const Custom* taken = all.find(name)) {
    refuse("a reducer named '", taken->name, "' is already registered");
  }
  custom.name = name;
  custom.id = idOf(custom);
  return Reduction(all.reducers.emplace_back(std::move(custom)));
} catch (const std::bad_alloc&) {
  throw currentError();
}

const Custom* ownReducer(OwnReducer which, Custom custom) {
  custom.name = kOwnNames.at(static_cast<size_t>(which));
  custom.id = ownId(which);
  return new Custom(std::move(custom));
}

std::string describeReducer(uint32_t id) {
  if (const uint32_t which = id % 256 / 2 - 1; id % 2 == 0 && which < kOwnNames.size()) {
    return std::string(kOwnNames[which]);
  }
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  for (const Custom& custom : all.reducers) {
    if (custom.id == id) {
      return concat("the reducer '", custom.name, "'");
    }
  }
  return id == 0 ? "a reduce function" : "a reducer that this rank lacks or defines otherwise";
}

}  // namespace detail

Reduction findReducer(std::string_view name) try {
  detail::Registry& all = detail::registry();
  const std::scoped_lock lock(all.mutex);
  if (const detail::Custom* custom = all.find(name)) {
    return Reduction(*custom);
  }
  std::string known;
  for (const detail::Custom& custom : all.reducers) {
    known.append(known.empty() ? "" : ", ").append(custom.name);
  }
  detail::refuse("no reducer is named '", name, "'; registered: ", known.empty() ? "none" : known);
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

std::vector<Reduction> loadReducers(const std::filesystem::path& library) try {
  // The path needs a slash, or dlopen would search the system's folders and not the current one.
  const std::string path = (library.has_parent_path() ? "" : "./") + library.string();
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = handle != nullptr ? dlsym(handle, "allfoldRegisterReducers") : nullptr;
  if (entry == nullptr) {
    detail::refuse("cannot load reducers from ", library, ": ",
                   handle == nullptr ? dlerror() : "it does not define ALLFOLD_REDUCERS()");
  }
  detail::checkLayout(handle, library);
  detail::Registry& all = detail::registry();
  const std::scoped_lock lock(all.mutex);
  if (!all.libraries.contains(handle)) {
    const size_t before = all.reducers.size();
    reinterpret_cast<void (*)()>(entry)();
    std::vector<Reduction>& added = all.libraries[handle];
    for (size_t i = before; i < all.reducers.size(); ++i) {
      added.emplace_back(all.reducers[i]);
    }
  }
  return all.libraries[handle];
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
