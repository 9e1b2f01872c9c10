// The routines that allfold.f90 declares.
#include <allfold/exact.h>

#include <numeric>
#include <string>
#include <vector>

#include "c/calls.h"
#include "call/pattern.h"
#include "comm/adapter.h"
#include "fortran/array.h"
#include "reduce/definitions.h"

namespace allfold::fortran {
namespace {

using detail::Adapter;
using detail::Collective;
using detail::Pattern;
using detail::refuse;

struct Call {
  Collective collective;
  Array in;
  Array out;
  allfold_op op = ALLFOLD_SUM;
  int root = 0;
  std::optional<Array> inCounts{};
  std::optional<Array> outCounts{};
};

/// Checks the arrays against each other, and works out the counts.
class Preparation {
 public:
  Preparation(const Call& call, const Communicator& comm)
      : call_(call),
        pattern_(detail::patternOf(call.collective)),
        rank_(static_cast<size_t>(comm.rank())),
        ranks_(static_cast<size_t>(comm.size())),
        gives_(Pattern::includes(pattern_.givers, comm.rank(), call.root)),
        gets_(Pattern::includes(pattern_.getters, comm.rank(), call.root)) {}

  void fill(detail::Arguments& arguments, detail::Counts& counts) {
    const Array& own = gives_ ? call_.in : call_.out;
    if ((gives_ && !call_.in.hasSize) || (gets_ && !call_.out.hasSize)) {
      refuse("an array has an assumed size; pass a section such as a(1:n)");
    }
    if (gives_ && gets_ && !call_.in.hasTypeOf(call_.out)) {
      refuse("the input and the output differ in type or kind");
    }
    chooseReduction(arguments, own);
    size_t block = gives_ && !pattern_.scatters() ? call_.in.count
                   : pattern_.gathers()           ? call_.in.count / ranks_
                                                  : call_.out.count;
    counts = {list(call_.inCounts, in_), list(call_.outCounts, out_)};
    if (in_.empty() && out_.empty()) {
      arguments.count = block * unit_;
    } else {
      block = (in_.empty() ? out_ : in_)[rank_] / unit_;
    }
    const auto check = [&](const Array& array, bool perRank, std::span<const size_t> sizes,
                           const char* name) {
      const size_t needed = !perRank        ? block
                            : sizes.empty() ? block * ranks_
                                            : std::reduce(sizes.begin(), sizes.end()) / unit_;
      if (array.count != needed) {
        refuse("the ", name, " has ", array.count, " elements, and the call needs ", needed);
      }
    };
    if (gives_) {
      check(call_.in, pattern_.scatters(), in_, "input");
    }
    if (gets_) {
      check(call_.out, pattern_.gathers(), out_, "output");
    }
    pack(arguments);
  }

  /// Writes a packed output back to its array, after a call that has succeeded.
  void finish() const {
    if (output_) {
      output_->writeBack();
    }
  }

 private:
  void pack(detail::Arguments& arguments) {
    const bool inPlace = call_.in.dimensions.data() == call_.out.dimensions.data();
    if (gets_) {
      arguments.out = output_.emplace(call_.out).data();
    }
    if (gives_) {
      arguments.in = gets_ && inPlace ? arguments.out : input_.emplace(call_.in).data();
    }
  }

  void chooseReduction(detail::Arguments& arguments, const Array& array) {
    const std::optional<allfold_type> type = array.type();
    if (c::isRegistered(call_.op)) {
      c::chooseReduction(arguments, ALLFOLD_CUSTOM, call_.op);
      if (const size_t size = arguments.reduction.elementSize();
          arguments.localError == nullptr && size != array.elementSize) {
        refuse("the reducer's elements have ", size, " bytes, and the array's ", array.elementSize);
      }
    } else if (type) {
      c::chooseReduction(arguments, *type, call_.op);
      if (const std::optional<Op> op = arguments.reduction.op();
          array.isLogical() && pattern_.folds && op) {
        // As for a bool: any value but 0 is true, and a result is 0 or 1.
        if (!supports(DataType::boolean, *op)) {
          refuse("the operation ", name(*op), " has no meaning for a LOGICAL");
        }
        arguments.reduction = {static_cast<DataType>(*type), detail::logicalFormOf(*op)};
      }
    } else if (pattern_.folds) {
      refuse("no built-in operation takes the array's type; register a reducer");
    } else {
      unit_ = std::max<size_t>(array.elementSize, 1);
      arguments.localError = array.elementSize == 0 ? "the array's elements are empty" : nullptr;
    }
  }

  std::span<const size_t> list(const std::optional<Array>& array,
                               std::vector<size_t>& counts) const {
    if (!array) {
      return {};
    }
    if (!array->isInteger() || array->elementSize < sizeof(int32_t) || array->count != ranks_) {
      refuse("the counts must be integers of 4 or 8 bytes, one for each of ", ranks_, " ranks");
    }
    for (size_t rank = 0; rank < ranks_; ++rank) {
      const int64_t count = array->elementSize == sizeof(int32_t)
                                ? *reinterpret_cast<const int32_t*>(array->addressOf(rank))
                                : *reinterpret_cast<const int64_t*>(array->addressOf(rank));
      if (count < 0) {
        refuse("the count for rank ", rank, " is negative");
      }
      counts.push_back(static_cast<size_t>(count) * unit_);
    }
    return counts;
  }

  const Call& call_;
  const Pattern& pattern_;
  size_t rank_;
  size_t ranks_;
  bool gives_;
  bool gets_;
  // The factor for counts. A type that allfold does not know travels as bytes, this many to an
  // element.
  size_t unit_ = 1;
  std::vector<size_t> in_;
  std::vector<size_t> out_;
  std::optional<Packed> input_;
  std::optional<Packed> output_;
};

int run(allfold_comm comm, const Call& call) {
  return c::guarded([&] {
    Communicator& communicator = c::communicatorOf(comm);
    detail::Arguments arguments{call.collective, call.in.data, call.out.data};
    arguments.root = call.root;
    detail::Counts counts;
    Preparation preparation(call, communicator);
    arguments.counts = call.inCounts || call.outCounts ? &counts : nullptr;
    Adapter::runPrepared(communicator, arguments, [&] { preparation.fill(arguments, counts); });
    preparation.finish();
  });
}

// Computes an exact sum, or with `y` an exact dot product. If the arrays are bad, this rank makes
// the call with a null pointer, so that it fails on all ranks, and then reports the real reason.
template <typename T>
int exactly(allfold_comm comm, const Array& x, const std::optional<Array>& y, T& result) {
  return c::guarded([&] {
    Communicator& communicator = c::communicatorOf(comm);
    std::optional<Packed> first;
    std::optional<Packed> second;
    const auto compute = [&](const void* terms, size_t count) {
      return y ? exactDot(communicator, static_cast<const T*>(terms),
                          static_cast<const T*>(second ? second->data() : nullptr), count)
               : exactSum(communicator, static_cast<const T*>(terms), count);
    };
    if (x.hasSize && (!y || (y->hasSize && y->count == x.count))) {
      try {
        first.emplace(x);
        if (y) {
          second.emplace(*y);
        }
      } catch (const std::bad_alloc&) {
        Adapter::failCall(communicator);
        throw;
      }
      result = compute(first->data(), x.count);
      return;
    }
    c::guarded([&] { compute(nullptr, 1); });
    refuse("the arrays differ in size, or one has an assumed size");
  });
}

using Combine = void(void* left, const void* right, size_t count);

void callFortran(void* left, const void* right, size_t count, void* function) {
  reinterpret_cast<Combine*>(function)(left, right, count);
}

}  // namespace

using Descriptor = const CFI_cdesc_t&;

// NOLINTBEGIN(readability-identifier-naming): C names.
#pragma GCC visibility push(default)
extern "C" {

void allfold_f_comm_from_mpi(const MPI_Fint& handle, allfold_comm& comm, int& status) {
  int running = 0;  // Open MPI aborts in MPI_Comm_f2c unless MPI is running.
  int ended = 0;
  MPI_Initialized(&running);
  MPI_Finalized(&ended);
  status = allfold_comm_from_mpi(running != 0 && ended == 0 ? MPI_Comm_f2c(handle) : MPI_COMM_NULL,
                                 &comm);
}

void allfold_f_comm_split(const allfold_comm& parent, int color, int key, allfold_comm& comm,
                          int& status) {
  status = allfold_comm_split(parent, color, key, &comm);
}

void allfold_f_comm_free(allfold_comm& comm, int& status) {
  status = allfold_comm_free(&comm);
}

void allfold_f_comm_abort(const allfold_comm& comm, int& status) {
  status = allfold_comm_abort(comm);
}

void allfold_f_comm_rank(const allfold_comm& comm, int& rank, int& status) {
  status = allfold_comm_rank(comm, &rank);
}

void allfold_f_comm_size(const allfold_comm& comm, int& size, int& status) {
  status = allfold_comm_size(comm, &size);
}

void allfold_f_barrier(const allfold_comm& comm, int& status) {
  status = allfold_barrier(comm);
}

void allfold_f_allreduce(const allfold_comm& comm, Descriptor in, Descriptor out, int op,
                         int& status) {
  status = run(comm, {Collective::allreduce, in, out, op});
}

void allfold_f_allreduce_in_place(const allfold_comm& comm, Descriptor data, int op, int& status) {
  status = run(comm, {Collective::allreduce, data, data, op});
}

void allfold_f_reduce(const allfold_comm& comm, Descriptor in, Descriptor out, int op, int root,
                      int& status) {
  status = run(comm, {Collective::reduce, in, out, op, root});
}

void allfold_f_reduce_scatter(const allfold_comm& comm, Descriptor in, Descriptor out, int op,
                              int& status) {
  status = run(comm, {Collective::reduceScatter, in, out, op});
}

void allfold_f_broadcast(const allfold_comm& comm, Descriptor data, int root, int& status) {
  status = run(comm, {Collective::broadcast, data, data, ALLFOLD_SUM, root});
}

void allfold_f_allgather(const allfold_comm& comm, Descriptor in, Descriptor out, int& status) {
  status = run(comm, {Collective::allgather, in, out});
}

void allfold_f_gather(const allfold_comm& comm, Descriptor in, Descriptor out, int root,
                      int& status) {
  status = run(comm, {Collective::gather, in, out, ALLFOLD_SUM, root});
}

void allfold_f_scatter(const allfold_comm& comm, Descriptor in, Descriptor out, int root,
                       int& status) {
  status = run(comm, {Collective::scatter, in, out, ALLFOLD_SUM, root});
}

void allfold_f_alltoall(const allfold_comm& comm, Descriptor in, Descriptor out, int& status) {
  status = run(comm, {Collective::alltoall, in, out});
}

void allfold_f_reduce_scatterv(const allfold_comm& comm, Descriptor in, Descriptor out,
                               Descriptor counts, int op, int& status) {
  status = run(comm, {Collective::reduceScatter, in, out, op, 0, counts});
}

void allfold_f_allgatherv(const allfold_comm& comm, Descriptor in, Descriptor out,
                          Descriptor counts, int& status) {
  status = run(comm, {Collective::allgather, in, out, ALLFOLD_SUM, 0, {}, counts});
}

void allfold_f_gatherv(const allfold_comm& comm, Descriptor in, Descriptor out, Descriptor counts,
                       int root, int& status) {
  status = run(comm, {Collective::gather, in, out, ALLFOLD_SUM, root, {}, counts});
}

void allfold_f_scatterv(const allfold_comm& comm, Descriptor in, Descriptor out, Descriptor counts,
                        int root, int& status) {
  status = run(comm, {Collective::scatter, in, out, ALLFOLD_SUM, root, counts});
}

void allfold_f_alltoallv(const allfold_comm& comm, Descriptor in, Descriptor out,
                         Descriptor inCounts, Descriptor outCounts, int& status) {
  status = run(comm, {Collective::alltoallv, in, out, ALLFOLD_SUM, 0, inCounts, outCounts});
}

void allfold_f_exact_sum(const allfold_comm& comm, Descriptor x, double& sum, int& status) {
  status = exactly(comm, x, {}, sum);
}

void allfold_f_exact_sum_float(const allfold_comm& comm, Descriptor x, float& sum, int& status) {
  status = exactly(comm, x, {}, sum);
}

void allfold_f_exact_dot(const allfold_comm& comm, Descriptor x, Descriptor y, double& dot,
                         int& status) {
  status = exactly(comm, x, y, dot);
}

void allfold_f_exact_dot_float(const allfold_comm& comm, Descriptor x, Descriptor y, float& dot,
                               int& status) {
  status = exactly(comm, x, y, dot);
}

int allfold_f_register_reducer(const char* name, size_t bytes, bool commutes, void* combine,
                               int& op) {
  return allfold_register_reducer(name, bytes, commutes ? 1 : 0,
                                  combine != nullptr ? callFortran : nullptr, combine, &op);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace allfold::fortran
