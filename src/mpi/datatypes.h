// MPI's predefined C and C++ datatypes that allfold has a DataType for.
#pragma once

#include <allfold/types.h>

#include <mpi.h>

#include <array>

namespace allfold::detail {

/// The groups by which the MPI standard says which operations a datatype has.
enum class Family : uint8_t { integer, multiLanguage, floating, complex, logical, byte };

struct PredefinedType {
  MPI_Datatype handle;
  DataType type;
  Family family;
};

/// The commonest types come first, since the list is searched in order. A type that this MPI lacks
/// has the handle MPI_DATATYPE_NULL.
inline const auto& predefinedTypes() {
  using enum Family;
  static const auto types = std::to_array<PredefinedType>({
      {MPI_DOUBLE, DataType::float64, floating},
      {MPI_FLOAT, DataType::float32, floating},
      {MPI_INT, dataTypeOf<int>, integer},
      {MPI_LONG, dataTypeOf<long>, integer},
      {MPI_INT8_T, DataType::int8, integer},
      {MPI_UINT8_T, DataType::uint8, integer},
      {MPI_INT16_T, DataType::int16, integer},
      {MPI_UINT16_T, DataType::uint16, integer},
      {MPI_INT32_T, DataType::int32, integer},
      {MPI_UINT32_T, DataType::uint32, integer},
      {MPI_INT64_T, DataType::int64, integer},
      {MPI_UINT64_T, DataType::uint64, integer},
      {MPI_UNSIGNED, dataTypeOf<unsigned>, integer},
      {MPI_UNSIGNED_LONG, dataTypeOf<unsigned long>, integer},
      {MPI_LONG_LONG, dataTypeOf<long long>, integer},
      {MPI_UNSIGNED_LONG_LONG, dataTypeOf<unsigned long long>, integer},
      {MPI_SHORT, dataTypeOf<short>, integer},
      {MPI_UNSIGNED_SHORT, dataTypeOf<unsigned short>, integer},
      {MPI_SIGNED_CHAR, dataTypeOf<signed char>, integer},
      {MPI_UNSIGNED_CHAR, dataTypeOf<unsigned char>, integer},
      {MPI_C_BOOL, DataType::boolean, logical},
      {MPI_CXX_BOOL, DataType::boolean, logical},
      {MPI_C_FLOAT_COMPLEX, DataType::complex64, complex},
      {MPI_CXX_FLOAT_COMPLEX, DataType::complex64, complex},
      {MPI_C_DOUBLE_COMPLEX, DataType::complex128, complex},
      {MPI_CXX_DOUBLE_COMPLEX, DataType::complex128, complex},
      {MPI_BYTE, DataType::uint8, byte},
      {MPI_AINT, dataTypeOf<MPI_Aint>, multiLanguage},
      {MPI_OFFSET, dataTypeOf<MPI_Offset>, multiLanguage},
      {MPI_COUNT, dataTypeOf<MPI_Count>, multiLanguage},
#ifdef MPIX_C_FLOAT16
      {MPIX_C_FLOAT16, DataType::float16, floating},
#endif
#ifdef MPIX_BFLOAT16
      {MPIX_BFLOAT16, DataType::bfloat16, floating},
#endif
  });
  return types;
}

/// Returns null if `datatype` is not among predefinedTypes().
inline const PredefinedType* findPredefined(MPI_Datatype datatype) {
  for (const PredefinedType& entry : predefinedTypes()) {
    if (entry.handle == datatype) {
      return datatype == MPI_DATATYPE_NULL ? nullptr : &entry;
    }
  }
  return nullptr;
}

}  // namespace allfold::detail
