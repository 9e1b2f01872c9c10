#include "complex_views.h"

#include <ATen/ops/view_as_real_ops.h>
#include <torch/library.h>

namespace allfold::pytorch {
namespace {

struct ComplexViewMark : c10::BackendMeta {};

at::Tensor viewAsRealAndMark(c10::DispatchKeySet keys, const at::Tensor& complex) {
  const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  at::Tensor reals = at::_ops::view_as_real::redispatch(keys & later, complex);
  // Other devices may use the backend metadata themselves.
  if (reals.is_cpu() || reals.is_cuda()) {
    reals.unsafeGetTensorImpl()->set_backend_meta(c10::make_intrusive<ComplexViewMark>());
  }
  return reals;
}

}  // namespace

// The kernel is registered for the dispatch key BackendSelect. Calls pass through that key in every
// mode, and torch itself uses it only for factory functions.
void markComplexViews() {
  // Never destroyed: other threads may be in the kernel while the process exits.
  [[maybe_unused]] static const torch::Library* const library = [] {
    auto* kernels = new torch::Library(torch::Library::IMPL, "aten",
                                       c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    kernels->impl("view_as_real", TORCH_FN(viewAsRealAndMark));
    return kernels;
  }();
}

bool isComplexViewedAsReal(const at::Tensor& tensor) {
  if (tensor.is_complex() || tensor.dim() == 0 || tensor.size(-1) != 2 || tensor.stride(-1) != 1) {
    return false;
  }
  const c10::BackendMeta* mark = tensor.unsafeGetTensorImpl()->get_backend_meta();
  // A view from before the first allfold.op() has no mark.
  return dynamic_cast<const ComplexViewMark*>(mark) != nullptr ||
         (tensor.is_view() && tensor._base().is_complex());
}

}  // namespace allfold::pytorch
