// The reducers as MPI operations, and datatypes for the 16-bit floats.
#include <allfold/mpi.h>

#include <utility>

#include "base/types.h"
#include "mpi/status.h"

namespace allfold {
namespace detail {
namespace {

class Handles {
 public:
  static const Handles& get() {
    static Handles instance;
    return instance;
  }

  MPI_Op op(Op op) const { return ops_[static_cast<size_t>(op)]; }

  MPI_Datatype datatype(DataType type) const {
    for (const auto& [handle, known] : types_) {
      if (known == type) {
        return handle;
      }
    }
    refuse(static_cast<int>(type), " is not a DataType");
  }

 private:
  Handles() {
    for (size_t i = 0; i < kOwnTypes; ++i) {
      auto& [handle, type] = types_[i];
      checkMpi(MPI_Type_contiguous(2, MPI_BYTE, &handle), "MPI_Type_contiguous");
      checkMpi(MPI_Type_commit(&handle), "MPI_Type_commit");
      MPI_Type_set_name(handle, concat("allfold_", allfold::name(type)).c_str());
    }
    createOps(std::make_index_sequence<kOpCount>());
    // MPI_Finalize deletes the attributes of MPI_COMM_SELF before anything else.
    int key = MPI_KEYVAL_INVALID;
    checkMpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &key, nullptr),
             "MPI_Comm_create_keyval");
    checkMpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, this), "MPI_Comm_set_attr");
    MPI_Comm_free_keyval(&key);
  }

  template <size_t... kOps>
  void createOps(std::index_sequence<kOps...> /*ops*/) {
    (checkMpi(MPI_Op_create(apply<static_cast<Op>(kOps)>, 1, &ops_[kOps]), "MPI_Op_create"), ...);
  }

  static int release(MPI_Comm /*comm*/, int /*key*/, void* value, void* /*extra*/) {
    auto& self = *static_cast<Handles*>(value);
    for (MPI_Op& op : self.ops_) {
      MPI_Op_free(&op);
    }
    for (size_t i = 0; i < kOwnTypes; ++i) {
      MPI_Type_free(&self.types_[i].first);
    }
    return MPI_SUCCESS;
  }

  // No exception may pass through MPI, and an operation has no way to return an error.
  template <Op kOp>
  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  static void apply(void* in, void* inOut, int* count, MPI_Datatype* datatype) {
    int status = MPI_ERR_TYPE;
    for (const auto& [handle, type] : get().types_) {
      if (handle == *datatype) {
        try {
          combine(inOut, in, inOut, static_cast<size_t>(*count), type, kOp);
          return;
        } catch (const Error&) {
          status = MPI_ERR_BUFFER;
        }
      }
    }
    MPI_Comm_call_errhandler(MPI_COMM_WORLD, status);
  }

  static constexpr size_t kOwnTypes = 2;

  // A type's first entry is what mpiDatatype() gives.
  std::array<std::pair<MPI_Datatype, DataType>, 22> types_{{
      {MPI_DATATYPE_NULL, DataType::float16},
      {MPI_DATATYPE_NULL, DataType::bfloat16},
      {MPI_FLOAT, DataType::float32},
      {MPI_DOUBLE, DataType::float64},
      {MPI_INT8_T, DataType::int8},
      {MPI_UINT8_T, DataType::uint8},
      {MPI_INT16_T, DataType::int16},
      {MPI_UINT16_T, DataType::uint16},
      {MPI_INT32_T, DataType::int32},
      {MPI_UINT32_T, DataType::uint32},
      {MPI_INT64_T, DataType::int64},
      {MPI_UINT64_T, DataType::uint64},
      {MPI_SIGNED_CHAR, dataTypeOf<signed char>},
      {MPI_UNSIGNED_CHAR, dataTypeOf<unsigned char>},
      {MPI_SHORT, dataTypeOf<short>},
      {MPI_UNSIGNED_SHORT, dataTypeOf<unsigned short>},
      {MPI_INT, dataTypeOf<int>},
      {MPI_UNSIGNED, dataTypeOf<unsigned>},
      {MPI_LONG, dataTypeOf<long>},
      {MPI_UNSIGNED_LONG, dataTypeOf<unsigned long>},
      {MPI_LONG_LONG, dataTypeOf<long long>},
      {MPI_UNSIGNED_LONG_LONG, dataTypeOf<unsigned long long>},
  }};
  std::array<MPI_Op, kOpCount> ops_{};
};

}  // namespace
}  // namespace detail

MPI_Op mpiOp(Op op) {
  detail::requireRunningMpi();
  if (static_cast<size_t>(op) >= detail::kOpCount) {
    detail::refuse(static_cast<int>(op), " is not an Op");
  }
  instructionSet();  // A bad ALLFOLD_ISA can be reported here, but not from inside MPI.
  return detail::Handles::get().op(op);
}

MPI_Datatype mpiDatatype(DataType type) {
  detail::requireRunningMpi();
  return detail::Handles::get().datatype(type);
}

}  // namespace allfold
