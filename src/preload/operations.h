// MPI's predefined operations as allfold's reductions, and the way back.
#pragma once

#include <allfold/types.h>

#include <mpi.h>

#include <array>
#include <optional>

#include "preload/datatype.h"
#include "preload/locations.h"

namespace allfold::preload {

struct PredefinedOp {
  MPI_Op handle;
  unsigned families = 0;  // A bit for each Family that the standard gives the operation.
  Op op = Op::sum;

  /// The reduction on `datatype`, or nothing if allfold or the MPI standard lacks that combination.
  std::optional<Reduction> on(const Datatype& datatype) const {
    if (datatype.kind == Datatype::pair && (handle == MPI_MAXLOC || handle == MPI_MINLOC)) {
      const PairType& pair = pairTypes()[datatype.pairIndex];
      return handle == MPI_MAXLOC ? pair.max : pair.min;
    }
    if (datatype.kind != Datatype::number ||
        (families >> static_cast<unsigned>(datatype.family) & 1) == 0) {
      return std::nullopt;
    }
    return Reduction(datatype.type, op);
  }
};

inline const auto& predefinedOps() {
  constexpr auto of = [](auto... families) {
    return ((1U << static_cast<unsigned>(families)) | ...);
  };
  using enum Family;
  static const auto ops = std::to_array<PredefinedOp>({
      {MPI_SUM, of(integer, multiLanguage, floating, complex), Op::sum},
      {MPI_MAX, of(integer, multiLanguage, floating), Op::max},
      {MPI_MIN, of(integer, multiLanguage, floating), Op::min},
      {MPI_PROD, of(integer, multiLanguage, floating, complex), Op::product},
      {MPI_LAND, of(integer, logical), Op::logicalAnd},
      {MPI_LOR, of(integer, logical), Op::logicalOr},
      {MPI_LXOR, of(integer, logical), Op::logicalXor},
      {MPI_BAND, of(integer, multiLanguage, byte), Op::bitAnd},
      {MPI_BOR, of(integer, multiLanguage, byte), Op::bitOr},
      {MPI_BXOR, of(integer, multiLanguage, byte), Op::bitXor},
      {MPI_MAXLOC},
      {MPI_MINLOC},
      {MPI_REPLACE},
      {MPI_NO_OP},
      {MPI_OP_NULL},
      {MPI_Op{}},
  });
  return ops;
}

/// Null for a user's operation.
inline const PredefinedOp* findPredefinedOp(MPI_Op op) {
  for (const PredefinedOp& entry : predefinedOps()) {
    if (entry.handle == op) {
      return &entry;
    }
  }
  return nullptr;
}

/// Whether the result has the same bits in any order of reduction, so that MPI's own algorithms
/// give allfold's result.
bool hasOneResultInAnyOrder(const Reduction& reduction, int ranks);

/// An operation that runs allfold's kernels in the place of the predefined `op`.
MPI_Op withOwnKernels(MPI_Op op);

/// Forgets the operations from withOwnKernels(), when an MPI session starts MPI afresh.
void forgetOwnKernels();

}  // namespace allfold::preload
