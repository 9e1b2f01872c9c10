// One MPI collective at one size, with its buffers and its check.
#pragma once

#include <mpi.h>

#include <span>
#include <string_view>
#include <vector>

#include "workload.h"

namespace bench {

enum class Side : uint8_t { mpi, preload };

/// The symbol in MPI's own library. The program's calls reach the preload under either name.
void* findInMpi(const char* symbol);

#define MPIS(name)                                                 \
  [] {                                                             \
    static void* const function = bench::findInMpi("PMPI_" #name); \
    return reinterpret_cast<decltype(&PMPI_##name)>(function);     \
  }()

#define ON(side, name) ((side) == Side::mpi ? MPIS(name) : MPI_##name)

struct Function {
  enum Form : uint8_t { plain, variable, oneLongBlock, nonblocking, maxloc, userOperation };

  std::string_view name;
  Collective collective;
  Form form = plain;
};

std::span<const Function> functions();

/// On float32, but for MPI_MAXLOC, which is on MPI_DOUBLE_INT. The root is rank 0.
class MpiCall {
 public:
  /// `bytes` is the size of the larger buffer.
  MpiCall(const Function& function, size_t bytes, bool inPlace);
  MpiCall(const MpiCall&) = delete;
  MpiCall& operator=(const MpiCall&) = delete;
  ~MpiCall();

  bool reduces() const { return workload_.reduces(); }

  void rewriteInput();
  void run(Side side, MPI_Comm comm);

  /// Collective. Makes a call on fresh input, and looks at this rank's result.
  bool isRight(Side side, MPI_Comm comm);

 private:
  struct Located {
    double value;
    int index;

    bool operator==(const Located&) const = default;
  };

  std::vector<Located> locatedOf(int rank) const;
  bool hasMaxima() const;
  void reduce(Side side, MPI_Comm comm);
  void exchange(Side side, MPI_Comm comm);

  const Function& function_;
  Workload workload_;
  bool inPlace_;
  std::vector<std::byte> original_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  std::vector<int> counts_;
  std::vector<int> starts_;
  std::span<std::byte> given_;  // The part of input_ that the call reads on this rank.
  std::byte* result_;
  MPI_Datatype datatype_ = MPI_FLOAT;
  MPI_Op op_ = MPI_SUM;
};

}  // namespace bench
