// The allreduce of sparse COO tensors.
//
// A row is one place along the sparse dimensions, with all its dense values. The ranks find the
// union of their rows, and then make an ordinary allreduce of just those. So the bits are those of
// the dense call, and a row that several ranks have travels once.
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

#include "base/bytes.h"
#include "base/digest.h"
#include "base/text.h"
#include "collectives.h"
#include "reduce/reducer.h"
#include "reduction.h"

namespace allfold::pytorch {
namespace {

using RowNumbers = std::vector<int64_t>;

/// The row of each stored value, numbered as if the sparse dimensions were flattened into one.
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

/// A stable radix sort, for rows that are not negative. A comparison sort takes five times as long.
template <typename T, typename RowOf>
void sortByRow(std::vector<T>& items, RowOf rowOf) {
  constexpr int kDigitBits = 9;
  const int64_t greatest = items.empty() ? 0 : rowOf(std::ranges::max(items, {}, rowOf));
  std::vector<T> sorted(items.size());
  for (int shift = 0; shift < 63 && greatest >> shift > 0; shift += kDigitBits) {
    std::array<size_t, 1 << kDigitBits> places{};
    const auto placeOf = [&](const T& item) -> size_t& {
      return places[(rowOf(item) >> shift) % places.size()];
    };
    std::ranges::for_each(items, [&](const T& item) { ++placeOf(item); });
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    std::ranges::for_each(items, [&](const T& item) { sorted[placeOf(item)++] = item; });
    items.swap(sorted);
  }
}

RowNumbers withoutRepeats(RowNumbers sorted) {
  sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
  return sorted;
}

struct StoredValue {
  int64_t row;
  size_t position;  // Among the tensor's values.
};

std::vector<StoredValue> inOrderOfRows(const RowNumbers& rows) {
  std::vector<StoredValue> stored(rows.size());
  for (size_t position = 0; position < rows.size(); ++position) {
    stored[position] = {rows[position], position};
  }
  sortByRow(stored, [](const StoredValue& value) { return value.row; });
  return stored;
}

// How many values ahead to prefetch. They are read out of order, so the hardware's prefetcher
// cannot help.
constexpr size_t kValuesAhead = 8;

void prefetchStartOf(const void* value, size_t bytes) {
  for (size_t done = 0; done < std::min<size_t>(bytes, 512); done += kCacheLineBytes) {
    __builtin_prefetch(detail::advanced(value, done));
  }
}

/// Returns the rows `all` of tensor.to_dense(). As to_dense() does, it adds a row's values to zero
/// in the order in which they are stored. Each row is written once, while it is in the cache.
at::Tensor denseRows(const at::Tensor& tensor, std::span<const StoredValue> stored,
                     const RowNumbers& all) {
  const at::Tensor values = tensor._values().resolve_conj().resolve_neg().contiguous();
  at::DimVector shape(values.sizes());
  shape.front() = std::ssize(all);
  at::Tensor dense = at::empty(shape, values.options());
  const auto width = static_cast<size_t>(c10::multiply_integers(values.sizes().slice(1)));
  const size_t bytes = width * values.itemsize();
  const auto sum = detail::Reducer::of({typeOf(values.scalar_type()), Op::sum}, 2);
  const auto valueAt = [&](size_t index) {
    return detail::advanced(values.const_data_ptr(), stored[index].position * bytes);
  };
  auto* out = static_cast<std::byte*>(dense.data_ptr());
  for (size_t next = 0; const int64_t row : all) {
    std::fill_n(out, bytes, std::byte{0});
    for (; next < stored.size() && stored[next].row == row; ++next) {
      prefetchStartOf(valueAt(std::min(next + kValuesAhead, stored.size() - 1)), bytes);
      sum.fold(out, std::array<const void*, 2>{out, valueAt(next)}, width);
    }
    out += bytes;
  }
  return dense;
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
  const std::vector<StoredValue> stored = inOrderOfRows(rowsOf(tensor));
  RowNumbers own(stored.size());
  std::ranges::transform(stored, own.begin(), &StoredValue::row);
  own = withoutRepeats(std::move(own));
  std::vector counts(static_cast<size_t>(communicator_.size()), own.size());
  communicator_.allgather(&counts[communicator_.rank()], counts.data(), 1);
  RowNumbers all(std::reduce(counts.begin(), counts.end()));
  communicator_.allgatherv(own.data(), all.data(), counts);
  sortByRow(all, std::identity());
  all = withoutRepeats(std::move(all));

  const at::Tensor values = denseRows(tensor, stored, all);
  allreduce(values, op);
  const at::Tensor indices = indicesOf(std::move(all), tensor);
  replaceContents(tensor, indices, values);
  // dist.all_reduce passes a complex tensor as a view of reals. Replacing the view's values does
  // not change its base, so the base is updated too.
  if (tensor.is_view() && !tensor.is_complex() && tensor._base().is_complex() &&
      tensor._base().is_sparse()) {
    replaceContents(at::Tensor(tensor._base()), indices, at::view_as_complex(values));
  }
}

}  // namespace allfold::pytorch
