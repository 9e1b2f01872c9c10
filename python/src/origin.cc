#include "origin.h"

#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/utils/pybind.h>

#include "base/text.h"
#include "failure.h"
#include "rendezvous.h"

namespace allfold::pytorch {

Origin Origin::within(const std::string& prefix, std::vector<uint64_t> members) const {
  return {c10::make_intrusive<c10d::PrefixStore>(prefix, store), name, std::move(members)};
}

std::shared_ptr<Session> Origin::connect(int rank, Session::Milliseconds timeout,
                                         const std::vector<uint64_t>& callersRanks,
                                         WorldSetUp* world) const try {
  const auto size = static_cast<int>(globalRanks.size());
  // The gloo backend is made in Python, because its C++ class needs the headers of torch's own
  // Gloo.
  const auto glooOn = [&](const c10::intrusive_ptr<c10d::Store>& unused) {
    return [unused, rank, ranks = globalRanks, group = name](Session::Milliseconds limit) {
      const py::gil_scoped_acquire held;
      return py::module_::import("allfold._registration")
          .attr("connect_gloo")(unused, rank, ranks, group, limit)
          .cast<GlooGroup>();
    };
  };
  if (world != nullptr) {
    const auto unused = world->unusedPartOf(store, name);
    if (auto derived = Session::derive(*world, unused, rank, size, glooOn(unused), timeout)) {
      return derived;
    }
  }
  const auto unused = rendezvous(store, rank, size, timeout);
  return Session::open(unused, rank, size, glooOn(unused), timeout);
} catch (const Failure& failure) {
  if (callersRanks.empty() || failure.rank() == Error::kNoRank ||
      std::cmp_equal(callersRanks.at(failure.rank()), failure.rank())) {
    throw;
  }
  const auto culprit = static_cast<int>(callersRanks[failure.rank()]);
  throw Failure(Error(failure.code(),
                      detail::concat("connecting failed at rank ", culprit, "; in the new group, ",
                                     reasonIn(failure.msg())),
                      culprit));
}

}  // namespace allfold::pytorch
