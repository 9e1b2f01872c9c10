// The reducers as MPI operations, and datatypes for the types that MPI lacks.
#include <allfold/detail/steps.h>
#include <allfold/mpi.h>

#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "base/types.h"
#include "mpi/datatypes.h"
#include "mpi/status.h"

namespace allfold {
namespace detail {
namespace {

class Handles {
 public:
  static Handles& get() {
    // Never destroyed: programs call MPI_Finalize from atexit() and from destructors.
    static Handles& instance = *new Handles;
    return instance;
  }

  MPI_Op op(Op op) const { return ops_[static_cast<size_t>(op)]; }

  // An MPI operation is a plain function with no user data, so each custom reducer is assigned one
  // of a fixed set of functions.
  MPI_Op op(const Custom& custom) {
    const std::scoped_lock lock(mutex_);
    if (!customOps_.contains(&custom)) {
      const size_t slot = customOps_.size();
      if (slot == kCustomSlots) {
        refuse("mpiOp: more than ", kCustomSlots, " custom reducers");
      }
      customs_[slot] = &custom;
      MPI_Op handle = MPI_OP_NULL;
      checkMpi(MPI_Op_create(stock(std::make_index_sequence<kCustomSlots>())[slot],
                             custom.commutes ? 1 : 0, &handle),
               "MPI_Op_create");
      customOps_[&custom] = handle;
    }
    return customOps_[&custom];
  }

  MPI_Datatype bytes(size_t size) {
    const std::scoped_lock lock(mutex_);
    if (!structs_.contains(size)) {
      structs_[size] = contiguous(size);
    }
    return structs_[size];
  }

  MPI_Datatype datatype(DataType type) const {
    for (const auto& [handle, known] : ownTypes_) {
      if (known == type) {
        return handle;
      }
    }
    for (const PredefinedType& entry : predefinedTypes()) {
      if (entry.type == type && entry.handle != MPI_DATATYPE_NULL) {
        return entry.handle;
      }
    }
    refuse(static_cast<int>(type), " is not a DataType");
  }

 private:
  Handles() {
    for (auto& [handle, type] : ownTypes_) {
      handle = contiguous(sizeOf(type));
      MPI_Type_set_name(handle, concat("allfold_", allfold::name(type)).c_str());
    }
    createOps(std::make_index_sequence<kOpCount>());
    // Have MPI_Finalize call release(): it deletes the attributes of MPI_COMM_SELF before anything
    // else.
    int key = MPI_KEYVAL_INVALID;
    checkMpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release, &key, nullptr),
             "MPI_Comm_create_keyval");
    checkMpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, this), "MPI_Comm_set_attr");
    MPI_Comm_free_keyval(&key);
  }

  static MPI_Datatype contiguous(size_t bytes) {
    MPI_Datatype handle = MPI_DATATYPE_NULL;
    checkMpi(MPI_Type_contiguous(static_cast<int>(bytes), MPI_BYTE, &handle),
             "MPI_Type_contiguous");
    checkMpi(MPI_Type_commit(&handle), "MPI_Type_commit");
    return handle;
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
    for (auto& [handle, type] : self.ownTypes_) {
      MPI_Type_free(&handle);
    }
    for (auto& [custom, op] : self.customOps_) {
      MPI_Op_free(&op);
    }
    for (auto& [size, handle] : self.structs_) {
      MPI_Type_free(&handle);
    }
    return MPI_SUCCESS;
  }

  std::optional<DataType> typeOf(MPI_Datatype datatype) const {
    if (const PredefinedType* known = findPredefined(datatype)) {
      return known->type;
    }
    for (const auto& [handle, type] : ownTypes_) {
      if (handle == datatype) {
        return type;
      }
    }
    return std::nullopt;
  }

  // Reports errors to MPI_COMM_WORLD's handler, because no exception may pass through MPI, and an
  // operation cannot return an error.
  template <typename Action>
  static void guarded(bool typeSuits, Action action) {
    int status = MPI_ERR_TYPE;
    try {
      if (typeSuits) {
        action();
        return;
      }
    } catch (...) {
      status = MPI_ERR_OTHER;
    }
    MPI_Comm_call_errhandler(MPI_COMM_WORLD, status);
  }

  template <Op kOp>
  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  static void apply(void* in, void* inOut, int* count, MPI_Datatype* datatype) {
    const DataType type = get().typeOf(*datatype).value_or(static_cast<DataType>(kDataTypeCount));
    guarded(supports(type, kOp),
            [&] { combine(inOut, in, inOut, static_cast<size_t>(*count), type, kOp); });
  }

  // A reducer of structs accepts any datatype that has the struct's size and no gaps.
  static void applyCustom(size_t slot, const void* in, void* inOut, int count,
                          MPI_Datatype datatype) {
    const Reduction reduction(*get().customs_[slot]);
    int size = 0;
    MPI_Aint start = 0;
    MPI_Aint extent = 0;
    MPI_Type_size(datatype, &size);
    MPI_Type_get_extent(datatype, &start, &extent);
    const bool suits = reduction.type() ? reduction.type() == get().typeOf(datatype)
                                        : start == 0 && extent == size &&
                                              std::cmp_equal(size, reduction.elementSize());
    guarded(suits, [&] {
      fold(inOut, std::array<const void*, 2>{in, inOut}, static_cast<size_t>(count), reduction);
    });
  }

  template <size_t... kSlots>
  static std::array<MPI_User_function*, sizeof...(kSlots)> stock(
      std::index_sequence<kSlots...> /*slots*/) {
    // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
    return {[](void* in, void* inOut, int* count, MPI_Datatype* datatype) {
      applyCustom(kSlots, in, inOut, *count, *datatype);
    }...};
  }

  static constexpr size_t kCustomSlots = 256;

  std::array<std::pair<MPI_Datatype, DataType>, 4> ownTypes_{{
      {MPI_DATATYPE_NULL, DataType::float16},
      {MPI_DATATYPE_NULL, DataType::bfloat16},
      {MPI_DATATYPE_NULL, DataType::float8_e4m3fn},
      {MPI_DATATYPE_NULL, DataType::float8_e5m2},
  }};
  std::array<MPI_Op, kOpCount> ops_{};
  std::mutex mutex_;
  std::array<const Custom*, kCustomSlots> customs_{};
  std::map<const Custom*, MPI_Op> customOps_;
  std::map<size_t, MPI_Datatype> structs_;  // By size.
};

}  // namespace
}  // namespace detail

MPI_Op mpiOp(Op op) {
  // Whether an operation can be applied pairwise does not depend on the type, so any supported type
  // will do for the check.
  return mpiOp({supports(DataType::int32, op) ? DataType::int32 : DataType::float32, op});
}

MPI_Op mpiOp(const Reduction& reduction) try {
  detail::requireRunningMpi();
  const detail::Custom* custom = detail::requirePairwise(reduction, false);
  detail::Handles& handles = detail::Handles::get();
  return custom != nullptr ? handles.op(*custom) : handles.op(reduction.op().value_or(Op::sum));
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

MPI_Datatype mpiDatatype(const Reduction& reduction) try {
  detail::requireRunningMpi();
  const std::optional<DataType> type = reduction.type();
  return type ? mpiDatatype(*type) : detail::Handles::get().bytes(reduction.elementSize());
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

MPI_Datatype mpiDatatype(DataType type) try {
  detail::requireRunningMpi();
  return detail::Handles::get().datatype(type);
} catch (const std::bad_alloc&) {
  throw detail::currentError();
}

}  // namespace allfold
