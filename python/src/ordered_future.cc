#include "ordered_future.h"

#include <torch/csrc/jit/python/pybind_utils.h>

#include <memory>

#include "work.h"

namespace allfold::pytorch {
namespace {

using TorchFuture = torch::jit::PythonFutureWrapper;

// GCC 12 warns of an uninitialized read where TorchFuture's constructor moves an empty optional.
#ifndef __clang__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/// A call's own future, or one that then() has made from it. The second base class is never used.
/// It hides TorchFuture's enable_shared_from_this from pybind11, which would otherwise need
/// TorchFuture to have a virtual function.
// NOLINTNEXTLINE(misc-multiple-inheritance)
class OrderedFuture : public TorchFuture, public std::enable_shared_from_this<void> {
 public:
  static std::shared_ptr<OrderedFuture> make(c10::intrusive_ptr<c10::ivalue::Future> future,
                                             std::shared_ptr<AsyncWork::Callbacks> callbacks) {
    // The shared_ptr must own a TorchFuture pointer, or TorchFuture::shared_from_this() would not
    // be set up.
    TorchFuture* const base = new OrderedFuture(std::move(future), std::move(callbacks));
    const auto destroy = [](TorchFuture* owned) { delete static_cast<OrderedFuture*>(owned); };
    return std::static_pointer_cast<OrderedFuture>(std::shared_ptr<TorchFuture>(base, destroy));
  }

  std::shared_ptr<OrderedFuture> orderedThen(py::function callback) {
    const auto result = trigger()->then(inReservedPlace(std::move(callback)))->fut;
    if (!result->completed()) {
      callbacks_->last = result;
    }
    return make(result, callbacks_);
  }

  void addOrderedCallback(py::function callback) {
    trigger()->add_done_callback(inReservedPlace(std::move(callback)));
  }

 private:
  OrderedFuture(c10::intrusive_ptr<c10::ivalue::Future> future,
                std::shared_ptr<AsyncWork::Callbacks> callbacks)
      : TorchFuture(std::move(future)), callbacks_(std::move(callbacks)) {}

  // Returns the future to attach the next callback to. Torch runs a tree of callbacks depth first,
  // so a later callback could start first, and wait for ever for an earlier one that needs the same
  // thread. Each callback is therefore chained to the one added before it.
  std::shared_ptr<TorchFuture> trigger() const {
    const auto last = callbacks_->last.lock();
    const bool follows = last && !last->completed() && !fut->completed();
    return std::make_shared<TorchFuture>(follows ? last : fut);
  }

  py::function inReservedPlace(py::function callback) {
    return py::cpp_function(
        [reservation = std::make_shared<CallQueue::Reservation>(callbacks_->queue),
         self = std::static_pointer_cast<OrderedFuture>(TorchFuture::shared_from_this()),
         callback = std::move(callback)](const py::object& /*trigger*/) {
          // The future is complete, so this wait only makes the current CUDA streams follow it.
          self->fut->wait();
          py::object result;
          reservation->run([&] { result = callback(self); });
          return result;
        });
  }

  std::shared_ptr<AsyncWork::Callbacks> callbacks_;
};

#ifndef __clang__
#pragma GCC diagnostic pop
#endif

}  // namespace

void defineOrderedFuture(py::module_& module) {
  py::class_<OrderedFuture, TorchFuture, std::shared_ptr<OrderedFuture>>(module, "Future")
      .def("then", &OrderedFuture::orderedThen)
      .def("add_done_callback", &OrderedFuture::addOrderedCallback);
  py::class_<AsyncWork, c10d::Work, c10::intrusive_ptr<AsyncWork>>(module, "Work")
      .def("get_future",
           [](AsyncWork& work) { return OrderedFuture::make(work.getFuture(), work.callbacks()); });
}

}  // namespace allfold::pytorch
