#include <allfold/index.h>
#include <allfold/mpi.h>

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "duel.h"
#include "workload.h"

namespace bench {
namespace {

using allfold::DataType;
using allfold::Op;

Op opOf(const Workload& workload) {
  return workload.reduction.op().value_or(Op::sum);
}

/// One buffer for each rank of a workload, and one for the result.
class Operands {
 public:
  Operands(const Workload& workload, int sources)
      : workload_(workload),
        stride_(workload.bytes() + kStagger),
        memory_(static_cast<size_t>(sources + 1) * stride_ + kStagger) {
    for (int rank = 0; rank < sources; ++rank) {
      workload.fill(at(rank + 1), rank);
      sources_.push_back(at(rank + 1));
    }
  }

  void* out() { return at(0); }
  const std::vector<const void*>& sources() const { return sources_; }
  void reset() { std::memcpy(out(), sources_[0], workload_.bytes()); }

  template <typename Own, typename Peer>
  void compete(benchmark::State& state, Own own, Peer peer) {
    reset();
    own();
    if (workload_.countWrong(out(), static_cast<int>(sources_.size()), Promise::oneOrder) > 0) {
      state.SkipWithError("allfold's result is wrong");
      return;
    }
    const size_t calls = std::clamp<size_t>((size_t{8} << 20) / workload_.bytes(), 1, 64);
    duel(state, calls, [&] { reset(); }, own, peer);
    state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(workload_.bytes()));
  }

 private:
  // Keeps the buffers out of each other's cache sets.
  static constexpr size_t kStagger = 5 * allfold::kCacheLineBytes;

  std::byte* at(int index) {
    const auto address = reinterpret_cast<uintptr_t>(memory_.data());
    return memory_.data() + (allfold::roundUp(address, allfold::kCacheLineBytes) - address) +
           static_cast<size_t>(index) * stride_;
  }

  Workload workload_;
  size_t stride_;
  std::vector<std::byte> memory_;
  std::vector<const void*> sources_;
};

template <typename Peer>
void twoOperands(benchmark::State& state, const Workload& workload, Peer peer) {
  Operands operands(workload, 2);
  void* out = operands.out();
  const void* in = operands.sources()[1];
  operands.compete(
      state,
      [&, type = workload.partType(), op = opOf(workload)] {
        allfold::combine(out, out, in, workload.count, type, op);
      },
      [&] { peer(out, in); });
}

void againstMpi(benchmark::State& state, const Workload& workload) {
  MPI_Datatype type = allfold::mpiDatatype(workload.reduction);
  MPI_Op op = opOf(workload) == Op::sum ? MPI_SUM : MPI_PROD;
  twoOperands(state, workload, [&](void* out, const void* in) {
    MPI_Reduce_local(in, out, static_cast<int>(workload.count), type, op);
  });
}

#ifdef __x86_64__
[[gnu::target("avx,f16c")]] void sumEightWide(void* out, const void* in, size_t count) {
  auto* x = static_cast<__m128i*>(out);
  const auto* y = static_cast<const __m128i*>(in);
  for (size_t i = 0; i < count / 8; ++i) {
    const __m256 sum = _mm256_add_ps(_mm256_cvtph_ps(_mm_loadu_si128(x + i)),
                                     _mm256_cvtph_ps(_mm_loadu_si128(y + i)));
    _mm_storeu_si128(x + i, _mm256_cvtps_ph(sum, _MM_FROUND_TO_NEAREST_INT));
  }
}
#endif

void againstF16c(benchmark::State& state, [[maybe_unused]] const Workload& workload) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    twoOperands(state, workload,
                [&](void* out, const void* in) { sumEightWide(out, in, workload.count); });
    return;
  }
#endif
  state.SkipWithError("this CPU has no F16C");
}

void againstSevenPasses(benchmark::State& state, const Workload& workload) {
  Operands operands(workload, 8);
  void* out = operands.out();
  const auto& in = operands.sources();
  operands.compete(
      state, [&] { allfold::fold(out, in, workload.count, workload.reduction); },
      [&] {
        for (size_t i = 1; i < in.size(); ++i) {
          allfold::combine(out, i == 1 ? in[0] : out, in[i], workload.count, workload.partType(),
                           opOf(workload));
        }
      });
}

void add(const std::string& title, void (*run)(benchmark::State&, const Workload&), DataType type,
         Op op, size_t kibibytes) {
  const Workload workload{{type, op}, kibibytes * 1024 / allfold::sizeOf(type)};
  addDuel(title + "/" + std::string(name(type)) + "/" + std::string(name(op)) + "/" +
              std::to_string(kibibytes) + "KiB",
          kibibytes > 1024 ? 21 : 201, [=](benchmark::State& state) { run(state, workload); });
}

}  // namespace

void addKernelDuels() {
  benchmark::AddCustomContext("instruction set", std::string(allfold::instructionSet()));
  for (const size_t size : {8, 256, 16384}) {
    add("combine_vs_f16c", againstF16c, DataType::float16, Op::sum, size);
    for (int value = 0; value <= static_cast<int>(DataType::float64); ++value) {
      const auto type = static_cast<DataType>(value);
      if (type != DataType::float16 && type != DataType::bfloat16) {
        add("combine_vs_mpi", againstMpi, type, Op::sum, size);
        add("combine_vs_mpi", againstMpi, type, Op::product, size);
      }
    }
  }
  for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
    add("fold8_vs_passes", againstSevenPasses, type, Op::sum, 4096);
    add("fold8_vs_passes", againstSevenPasses, type, Op::sum, 32768);
  }
}

}  // namespace bench
