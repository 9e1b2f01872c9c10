#include "preload/datatype.h"

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "mpi/status.h"
#include "preload/locations.h"

namespace allfold::preload {
namespace {

struct Envelope {
  int combiner = MPI_COMBINER_NAMED;
  MPI_Count integers = 0;
  MPI_Count addresses = 0;
  MPI_Count largeCounts = 0;
  MPI_Count datatypes = 0;

  bool isPredefined() const {
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_INTEGER ||
           combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX;
  }
};

Envelope envelopeOf(MPI_Datatype handle) {
  Envelope result;
#if MPI_VERSION >= 4  // The older form fails on a datatype that was made with large counts.
  PMPI_Type_get_envelope_c(handle, &result.integers, &result.addresses, &result.largeCounts,
                           &result.datatypes, &result.combiner);
#else
  int integers = 0;
  int addresses = 0;
  int datatypes = 0;
  PMPI_Type_get_envelope(handle, &integers, &addresses, &datatypes, &result.combiner);
  result = {result.combiner, integers, addresses, 0, datatypes};
#endif
  return result;
}

/// How a derived datatype was made.
class Contents {
 public:
  Contents(MPI_Datatype handle, const Envelope& envelope)
      : integers_(static_cast<size_t>(envelope.integers)),
        addresses_(static_cast<size_t>(envelope.addresses)),
        datatypes_(static_cast<size_t>(envelope.datatypes)),
        combiner_(envelope.combiner) {
    detail::checkMpi(PMPI_Type_get_contents(handle, static_cast<int>(integers_.size()),
                                            static_cast<int>(addresses_.size()),
                                            static_cast<int>(datatypes_.size()), integers_.data(),
                                            addresses_.data(), datatypes_.data()),
                     "MPI_Type_get_contents");
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    for (MPI_Datatype& part : datatypes_) {
      if (!envelopeOf(part).isPredefined()) {
        PMPI_Type_free(&part);
      }
    }
  }

  /// Whether the datatype's parts are contiguous, and follow one another from offset 0.
  bool isInOrder() const {
    const auto blocks = static_cast<size_t>(integers_.empty() ? 0 : integers_[0]);
    if (combiner_ == MPI_COMBINER_STRUCT) {
      MPI_Aint end = 0;
      for (size_t block = 0; block < blocks; ++block) {
        const Datatype part = describe(datatypes_[block]);
        if (addresses_[block] != end || !part.isContiguous()) {
          return false;
        }
        end += integers_[1 + block] * part.extent;
      }
      return true;
    }
    const Datatype part = describe(datatypes_.front());
    return part.isContiguous() && blocksFollow(blocks, part.extent);
  }

 private:
  bool blocksFollow(size_t blocks, MPI_Aint extent) const {
    switch (combiner_) {
      case MPI_COMBINER_DUP:
      case MPI_COMBINER_CONTIGUOUS:
      case MPI_COMBINER_RESIZED:
        return true;
      case MPI_COMBINER_VECTOR:
        return blocks == 1 || integers_[2] == integers_[1];
      case MPI_COMBINER_HVECTOR:
        return blocks == 1 || addresses_[0] == integers_[1] * extent;
      default:
        return false;
    }
  }

  std::vector<int> integers_;
  std::vector<MPI_Aint> addresses_;
  std::vector<MPI_Datatype> datatypes_;
  int combiner_;
};

Datatype measure(MPI_Datatype handle, Datatype::Kind kind) {
  MPI_Count size = 0;
  MPI_Aint start = 0;
  MPI_Aint extent = 0;
  if (handle == MPI_DATATYPE_NULL || handle == MPI_Datatype{} ||
      PMPI_Type_size_x(handle, &size) != MPI_SUCCESS ||
      PMPI_Type_get_extent(handle, &start, &extent) != MPI_SUCCESS || size < 0) {
    return {};
  }
  return {handle, static_cast<size_t>(size), extent, kind,
          kind != Datatype::derived && size == extent};
}

// Chooses the DataType by the measured size, because the Fortran compiler's flags decide the sizes
// of its types. Callers put Fortran's integers in MPI_AINT's family, since MPI has no logical
// operations on them.
Datatype measureFortran(MPI_Datatype handle, Family family) {
  using enum DataType;
  Datatype result = measure(handle, Datatype::other);
  const auto choose = [&](std::initializer_list<DataType> types) {
    for (const DataType type : types) {
      if (result.gapless && sizeOf(type) == result.size) {
        result.kind = Datatype::number;
        result.type = type;
        result.family = family;
      }
    }
  };
  if (family == Family::floating) {
    choose({float32, float64});
  } else if (family == Family::complex) {
    choose({complex64, complex128});
  } else {
    choose({int8, int16, int32, int64});
  }
  return result;
}

template <typename Add>
void listFortranTypes(Add add) {
  const auto addAll = [&](Family family, std::initializer_list<MPI_Datatype> handles) {
    for (MPI_Datatype handle : handles) {
      add(measureFortran(handle, family));
    }
  };
  addAll(Family::multiLanguage, {MPI_INTEGER});
  addAll(Family::floating, {MPI_REAL, MPI_DOUBLE_PRECISION});
  addAll(Family::complex, {MPI_COMPLEX, MPI_DOUBLE_COMPLEX});
  addAll(Family::logical, {MPI_LOGICAL});
#if defined(MPI_INTEGER1) && defined(MPI_INTEGER2) && defined(MPI_INTEGER4) && defined(MPI_INTEGER8)
  addAll(Family::multiLanguage, {MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8});
#endif
#if defined(MPI_REAL4) && defined(MPI_REAL8) && defined(MPI_COMPLEX8) && defined(MPI_COMPLEX16)
  addAll(Family::floating, {MPI_REAL4, MPI_REAL8});
  addAll(Family::complex, {MPI_COMPLEX8, MPI_COMPLEX16});
#endif
}

}  // namespace

bool Datatype::isContiguous() const {
  if (kind != derived) {
    return gapless;
  }
  if (std::cmp_not_equal(size, extent)) {
    return false;
  }
  const Envelope envelope = envelopeOf(handle);
  return envelope.largeCounts == 0 && envelope.datatypes > 0 &&
         Contents(handle, envelope).isInOrder();
}

bool NamedTypes::fill() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (filled.load(std::memory_order_relaxed)) {  // The lock orders it.
    return true;
  }
  if (!detail::mpiIsRunning()) {
    return false;
  }
  const auto add = [](const Datatype& datatype) {
    if (Datatype& place = placeOf(datatype.handle); place.kind == Datatype::invalid) {
      place = datatype;
    }
  };
  for (const auto& predefined : detail::predefinedTypes()) {
    Datatype datatype = measure(predefined.handle, Datatype::number);
    datatype.type = predefined.type;
    datatype.family = predefined.family;
    add(datatype);
  }
  listFortranTypes(add);
  for (uint8_t index = 0; const PairType& pair : pairTypes()) {
    Datatype datatype = measure(pair.handle, Datatype::pair);
    datatype.pairIndex = index++;
    if (std::cmp_equal(datatype.extent, pair.extent) && datatype.size == pair.size) {
      add(datatype);
    }
  }
  for (MPI_Datatype handle : {MPI_CHAR, MPI_CHARACTER, MPI_PACKED, MPI_LONG_DOUBLE}) {
    add(measure(handle, Datatype::other));
  }
  filled.store(true, std::memory_order_release);  // Publishes the table.
  return true;
}

Datatype askMpiAbout(MPI_Datatype handle) {
  if (handle == MPI_DATATYPE_NULL || handle == MPI_Datatype{} || !detail::mpiIsRunning()) {
    return {};
  }
  switch (envelopeOf(handle).combiner) {
    case MPI_COMBINER_NAMED:
      return measure(handle, Datatype::other);
    case MPI_COMBINER_F90_INTEGER:
      return measureFortran(handle, Family::multiLanguage);
    case MPI_COMBINER_F90_REAL:
      return measureFortran(handle, Family::floating);
    case MPI_COMBINER_F90_COMPLEX:
      return measureFortran(handle, Family::complex);
    default:
      return measure(handle, Datatype::derived);
  }
}

}  // namespace allfold::preload
