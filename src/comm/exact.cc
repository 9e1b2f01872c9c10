// Exact sums over ranks: an allreduce of each rank's accumulator.
#include <allfold/exact.h>

#include "base/errors.h"
#include "comm/adapter.h"
#include "reduce/registry.h"

namespace allfold {
namespace {

using detail::OwnReducer;

// Each function and type has a reducer of its own, so that ranks that call different ones get a
// mismatch error.
template <OwnReducer kWhich>
Reduction mergeOf() {
  static const detail::Custom* const custom = [] {
    const auto merge = [](ExactSum* out, const ExactSum* a, const ExactSum* b,
                          size_t count) noexcept {
      for (size_t i = 0; i < count; ++i) {
        ExactSum sum = detail::readAt(a, i);
        sum.merge(detail::readAt(b, i));
        std::memcpy(static_cast<void*>(out + i), &sum, sizeof(sum));
      }
    };
    return detail::ownReducer(kWhich, detail::makeCustom<ExactSum>(Commutes::yes, merge));
  }();
  return Reduction(*custom);
}

template <typename T, OwnReducer kWhich, typename Add>
T sumOverRanks(Communicator& comm, Add add) {
  detail::Adapter::drain(comm);  // Earlier calls may be writing the terms.
  ExactSum sum;
  detail::Arguments arguments{detail::Collective::allreduce, &sum, &sum, 1};
  detail::Adapter::runPrepared(comm, arguments, [&] {
    arguments.reduction = mergeOf<kWhich>();
    add(sum);
  });
  return sum.round<T>();
}

}  // namespace

Reduction ExactSum::reduction() try { return mergeOf<OwnReducer::exactSums>(); } catch (...) {
  throw detail::currentError();
}

double exactSum(Communicator& comm, const double* x, size_t count) {
  return sumOverRanks<double, OwnReducer::doubleSum>(comm,
                                                     [&](ExactSum& sum) { sum.add(x, count); });
}

float exactSum(Communicator& comm, const float* x, size_t count) {
  return sumOverRanks<float, OwnReducer::floatSum>(comm, [&](ExactSum& sum) { sum.add(x, count); });
}

double exactDot(Communicator& comm, const double* x, const double* y, size_t count) {
  return sumOverRanks<double, OwnReducer::doubleDot>(
      comm, [&](ExactSum& sum) { sum.addProducts(x, y, count); });
}

float exactDot(Communicator& comm, const float* x, const float* y, size_t count) {
  return sumOverRanks<float, OwnReducer::floatDot>(
      comm, [&](ExactSum& sum) { sum.addProducts(x, y, count); });
}

}  // namespace allfold
