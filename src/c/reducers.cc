// Types and operations as numbers, and reducers that are C functions.
#include <allfold/custom.h>

#include <mutex>
#include <vector>

#include "c/calls.h"

namespace allfold::c {
namespace {

static_assert(static_cast<int>(DataType::boolean) == ALLFOLD_BOOL);
static_assert(static_cast<int>(Op::norm2) == ALLFOLD_NORM2);

constexpr allfold_op kFirstRegistered = UINT8_MAX + 1;

std::mutex mutex;

// Never destroyed: an exit handler may still reduce.
std::vector<Reduction>& registered() {
  static auto& instance = *new std::vector<Reduction>;
  return instance;
}

allfold_op add(const char* name, size_t size, bool commutes, allfold_combine* combine,
               void* context) {
  if (size == 0 || size > Reduction::kMaxElementSize) {
    detail::refuse("an element must have 1 to ", Reduction::kMaxElementSize, " bytes, not ", size);
  }
  detail::Custom custom;
  custom.commutes = commutes;
  custom.steps = {size, size, [=](void* out, const void* a, const void* b, size_t count) {
                    if (out != a) {
                      std::memcpy(out, a, count * size);
                    }
                    combine(out, b, count, context);
                  }};
  const std::scoped_lock lock(mutex);
  std::vector<Reduction>& all = registered();
  // Reserve first, so that push_back cannot fail once the reducer's name is taken.
  all.reserve(all.size() + 1);
  all.push_back(detail::addReducer(name, std::move(custom)));
  return kFirstRegistered + static_cast<int>(all.size()) - 1;
}

}  // namespace

void chooseReduction(detail::Arguments& arguments, allfold_type type, allfold_op op) {
  if (isRegistered(op)) {
    const auto index = static_cast<size_t>(op - kFirstRegistered);
    const std::scoped_lock lock(mutex);
    if (index >= registered().size()) {
      arguments.localError = "the operation is neither built in nor registered";
    } else if (type != ALLFOLD_CUSTOM) {
      arguments.localError = "a registered reducer needs the type ALLFOLD_CUSTOM";
    } else {
      arguments.reduction = registered()[index];
    }
  } else if (op < 0 || op > ALLFOLD_NORM2 || op == static_cast<int>(Op::scaledSum)) {
    arguments.localError = "the operation is neither built in nor registered";
  } else if (type < 0 || type > ALLFOLD_BOOL) {
    arguments.localError = type == ALLFOLD_CUSTOM ? "ALLFOLD_CUSTOM needs a registered reducer"
                                                  : "the type is not one of allfold's";
  } else {
    arguments.reduction = {static_cast<DataType>(type), static_cast<Op>(op)};
  }
}

}  // namespace allfold::c

// NOLINTNEXTLINE(readability-identifier-naming): C names.
allfold_status allfold_register_reducer(const char* name, size_t element_size, int commutes,
                                        allfold_combine* combine, void* context, allfold_op* op) {
  using namespace allfold::c;
  return guarded([&] {
    allfold_op& result = required(op, "the place for the operation");
    result = add(&required(name, "the name"), element_size, commutes != 0,
                 &required(combine, "the function"), context);
  });
}
