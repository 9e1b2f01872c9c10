// The allreduce of sparse COO tensors.
//
// A row is one place along the sparse dimensions, with all its dense values. The ranks find the
// union of their rows, and then make an ordinary allreduce of just those. So the bits are those of
// the dense call, and a row that several ranks have travels once.
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>

#include <algorithm>
#include <numeric>

#include "base/digest.h"
#include "base/text.h"
#include "collectives.h"

namespace allfold::pytorch {
namespace {

using RowNumbers = std::vector<int64_t>;

/// Of each stored value, as if the sparse dimensions were one.
RowNumbers rowsOf(const at::Tensor& tensor) {
  const at::Tensor indices = tensor._indices();
  const auto index = indices.accessor<const int64_t, 2>();
  RowNumbers rows(static_cast<size_t>(tensor._nnz()));
  for (int64_t dimension = 0; dimension < tensor.sparse_dim(); ++dimension) {
    const int64_t length = tensor.size(dimension);
    for (int64_t value = 0; int64_t& row : rows) {
      row = row * length + index[dimension][value++];
    }
  }
  return rows;
}

at::Tensor indicesOf(RowNumbers rows, const at::Tensor& like) {
  at::Tensor indices = at::empty({like.sparse_dim(), std::ssize(rows)}, at::kLong);
  auto index = indices.accessor<int64_t, 2>();
  for (int64_t dimension = like.sparse_dim(); dimension-- > 0;) {
    const int64_t length = like.size(dimension);
    for (int64_t value = 0; int64_t& row : rows) {
      index[dimension][value++] = row % length;
      row /= length;
    }
  }
  return indices;
}

RowNumbers sortedOnce(RowNumbers rows) {
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

/// The rows `all` of tensor.to_dense(). It is left to torch, which so adds repeated rows up just as
/// it would there.
at::Tensor denseRows(const at::Tensor& tensor, const RowNumbers& own, const RowNumbers& all) {
  const at::Tensor places = at::empty({1, std::ssize(own)}, at::kLong);
  std::ranges::transform(own, places.data_ptr<int64_t>(), [&](int64_t row) {
    return std::ranges::lower_bound(all, row) - all.begin();
  });
  const at::Tensor values = tensor._values();
  at::DimVector shape(values.sizes());
  shape.front() = std::ssize(all);
  return at::_sparse_coo_tensor_unsafe(places, values, shape, tensor.options()).to_dense();
}

void replaceContents(const at::Tensor& tensor, const at::Tensor& indices,
                     const at::Tensor& values) {
  auto& sparse = *static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
  sparse.set_indices_and_values_unsafe(indices, values);
  sparse.set_coalesced(true);
}

int64_t digestOfShape(const at::Tensor& tensor) {
  return detail::shortDigestOf(std::as_bytes(std::span(tensor.sizes())),
                               static_cast<uint32_t>(tensor.sparse_dim()));
}

}  // namespace

void TensorCollectives::agreeOnSparseShape(const at::Tensor& tensor) {
  const int64_t own = digestOfShape(tensor);
  if (const Range range = compare(Topic::sparseShape, own); range.least == range.greatest) {
    return;
  }
  std::vector<int64_t> all(static_cast<size_t>(communicator_.size()));
  communicator_.allgather(&own, all.data(), 1);
  const auto other = static_cast<int>(
      std::ranges::find_if(all, [&](int64_t digest) { return digest != own; }) - all.begin());
  throw Error(
      ErrorCode::mismatch,
      detail::concat("ranks disagree on the shape of a sparse tensor: rank ", communicator_.rank(),
                     " has ", tensor.sizes(), " with ", tensor.sparse_dim(),
                     " sparse dimensions, and rank ", other, " does not"),
      other);
}

void TensorCollectives::allreduceSparse(const at::Tensor& tensor, const c10d::ReduceOp& op) {
  agreeOnSparseShape(tensor);
  const RowNumbers rows = rowsOf(tensor);
  const RowNumbers own = sortedOnce(rows);
  std::vector counts(static_cast<size_t>(communicator_.size()), own.size());
  communicator_.allgather(&counts[communicator_.rank()], counts.data(), 1);
  RowNumbers all(std::reduce(counts.begin(), counts.end()));
  communicator_.allgatherv(own.data(), all.data(), counts);
  all = sortedOnce(std::move(all));

  const at::Tensor values = denseRows(tensor, rows, all);
  allreduce(values, op);
  const at::Tensor indices = indicesOf(std::move(all), tensor);
  replaceContents(tensor, indices, values);
  // dist.all_reduce passes a view of a complex tensor as reals, and new values would not reach
  // that.
  if (tensor.is_view() && !tensor.is_complex() && tensor._base().is_complex() &&
      tensor._base().is_sparse()) {
    replaceContents(at::Tensor(tensor._base()), indices, at::view_as_complex(values));
  }
}

}  // namespace allfold::pytorch
