#include "shards.h"

#include <ATen/ops/empty.h>

#include "backend.h"
#include "base/text.h"
#include "comm/shard_fold.h"
#include "failure.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

/// Whether nobody else can see the tensor's memory, as when the caller passed a temporary.
bool isOnlyOwner(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  return storage.use_count() == 1 && storage.resizable() && storage.nbytes() == tensor.nbytes();
}

class TensorShards : public std::enable_shared_from_this<TensorShards> {
 public:
  TensorShards(c10::intrusive_ptr<Backend> backend, const at::Tensor& like, size_t shards)
      : backend_(std::move(backend)),
        shape_(like.sizes()),
        dtype_(like.scalar_type()),
        fold_(shards, like.numel(), typeOf(dtype_), backend_->getRank(), backend_->getSize()) {}

  detail::ShardFold& fold() { return fold_; }

  /// `given` is a detached alias, so it shares only its memory with the caller. With `lent`, the
  /// caller promises not to touch its last shard, and the result may overwrite that shard.
  void add(const at::Tensor& given, size_t shard, bool lent) {
    try {
      ArgumentChecks::holdsValues(given);
      if (given.sizes() != shape_ || given.scalar_type() != dtype_) {
        detail::refuse("shard ", shard, " is a ", given.scalar_type(), " tensor of shape ",
                       given.sizes(), ", not a ", dtype_, " one of shape ",
                       at::IntArrayRef(shape_));
      }
    } catch (const Error& error) {
      fold_.reject(reasonIn(error.what()));
      return;
    }
    at::Tensor data = given.cpu().resolve_conj().resolve_neg().contiguous();
    const bool isLast = shard == fold_.next() && shard + 1 == fold_.own().end;
    // The result needs memory anyway, so a rank's only shard is copied straight there.
    if (isLast && !lent && !isOnlyOwner(data) && fold_.own().size() == 1) {
      data = data.clone();
    }
    if (isLast && (lent || isOnlyOwner(data))) {
      last_ = std::move(data);
      fold_.add(shard, last_.const_data_ptr(), true);
    } else if (!isOnlyOwner(data)) {
      fold_.add(shard, data.const_data_ptr(), false);
    } else {
      const auto owner = std::make_shared<at::Tensor>(std::move(data));
      fold_.add(shard, owner->const_data_ptr(), false, {owner, owner->data_ptr()});
    }
  }

  at::Tensor allreduce() {
    at::Tensor result = std::exchange(last_, {});
    const auto restart = c10::make_scope_exit([&] { fold_.restart(); });
    backend_->run(
        detail::Collective::shardSum,
        {.bytes = c10::multiply_integers(shape_) * c10::elementSize(dtype_), .name = "shard_sum"},
        [&](const ArgumentChecks& /*checks*/) {
          if (!result.defined()) {
            result = at::empty(shape_, dtype_);
          }
        },
        [&](TensorCollectives& all) { fold_.allreduce(all.communicator(), result.data_ptr()); });
    return result;
  }

  /// Starts the sum asynchronously. The returned tensor has the result once the Work has ended, and
  /// no other method may be called until then.
  std::pair<Backend::Handle, at::Tensor> start() {
    const at::Tensor result =
        last_.defined() ? std::exchange(last_, {}) : at::empty(shape_, dtype_);
    const auto sum = [self = shared_from_this(), result](TensorCollectives& all) {
      self->fold_.allreduce(all.communicator(), result.data_ptr());
    };
    return {backend_->start(detail::Collective::shardSum, result, sum), result};
  }

 private:
  c10::intrusive_ptr<Backend> backend_;
  at::DimVector shape_;
  at::ScalarType dtype_;
  detail::ShardFold fold_;
  at::Tensor last_;  // This rank's last shard, if its memory is to be reused for the result.
};

}  // namespace

void defineShardFold(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  module.def("is_only_owner", &isOnlyOwner);
  py::class_<TensorShards, std::shared_ptr<TensorShards>>(module, "ShardFold")
      .def(py::init<c10::intrusive_ptr<Backend>, const at::Tensor&, size_t>())
      .def("own",
           [](TensorShards& self) {
             return std::pair(self.fold().own().first, self.fold().own().end);
           })
      .def("next", [](TensorShards& self) { return self.fold().next(); })
      .def("reject", [](TensorShards& self, std::string_view why) { self.fold().reject(why); })
      .def("add", &TensorShards::add, released)
      .def("start", &TensorShards::start, released)
      .def("all_reduce", &TensorShards::allreduce, released);
}

}  // namespace allfold::pytorch
