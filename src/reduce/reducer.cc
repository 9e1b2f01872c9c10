#include "reduce/reducer.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "reduce/kernels.h"

namespace allfold {
namespace detail {
namespace {

// Folds one block of any number of sources. Aligned groups of 8^k sources are subtrees of the fixed
// reduction order, so folding each group, and then the groups' results, preserves that order.
void foldBlock(const Reducer& reducer, void* out, Form to, std::span<const void* const> sources,
               Form from, size_t offset, size_t count) {
  std::array<const void*, kKernelSources> parts{};
  size_t partCount = 0;
  if (sources.size() <= kKernelSources) {
    for (const void* source : sources) {
      parts[partCount++] = advanced(source, offset * reducer.sizeOf(from));
    }
    reducer.kernel(from, to)(reducer, out, parts.data(), partCount, count);
    return;
  }
  size_t group = kKernelSources;
  while (group * kKernelSources < sources.size()) {
    group *= kKernelSources;
  }
  std::array<Block, kKernelSources> partials;
  for (size_t first = 0; first < sources.size(); first += group, ++partCount) {
    foldBlock(reducer, &partials[partCount], Form::partial,
              sources.subspan(first, std::min(group, sources.size() - first)), from, offset, count);
    parts[partCount] = &partials[partCount];
  }
  reducer.kernel(Form::partial, to)(reducer, out, parts.data(), partCount, count);
}

// Whether the result is the same in every order of the operands. Complex max and min do not
// qualify: if two operands contain a NaN, the first one is returned.
bool suitsAnyOrder(DataType type, Op op) {
  const bool isComplex = type == DataType::complex64 || type == DataType::complex128;
  return type <= DataType::uint64 || type == DataType::boolean || op == Op::maxAbs ||
         ((op == Op::max || op == Op::min) && !isComplex);
}

void checkFactor(DataType type, Op op, double factor) {
  if (op != Op::scaledSum) {
    refuse("the operation ", allfold::name(op), " takes no factor");
  }
  if (!std::isfinite(factor)) {
    refuse("the factor is ", factor, "; it must be finite");
  }
  // A double of at least this magnitude rounds to infinity as a float.
  constexpr double kFloatOverflow = 0x1.ffffffp127;
  if (type > DataType::uint64 && type != DataType::float64 && type != DataType::complex128 &&
      std::abs(factor) >= kFloatOverflow) {
    refuse("the factor is ", factor, "; for ", allfold::name(type), " it must be a finite float32");
  }
  if (type <= DataType::uint64 && (factor != std::trunc(factor) || std::abs(factor) > 0x1p53)) {
    refuse("the factor is ", factor, "; for ", allfold::name(type),
           " it must be a whole number up to 2^53");
  }
}

}  // namespace

void Reducer::foldGroups(void* out, Form to, std::span<const void* const> sources, Form from,
                         size_t count) const {
  const size_t step = kBlockBytes / partialSize;
  for (size_t first = 0; first < count; first += step) {
    foldBlock(*this, static_cast<std::byte*>(out) + first * sizeOf(to), to, sources, from, first,
              std::min(step, count - first));
  }
}

bool takesWholeBuffers(const Reduction& reduction) noexcept {
  const Custom* custom = Reducer::customOf(reduction);
  return custom != nullptr && custom->combineWholeBuffers;
}

Reducer Reducer::of(const Reduction& reduction, size_t ranks) {
  const Custom* custom = reduction.custom_;
  if (takesWholeBuffers(reduction)) {
    refuse("'", custom->name, "' takes whole buffers, and here it would get parts of them; ",
           "use a Communicator's allreduce or reduce");
  }
  Reducer reducer =
      custom != nullptr ? stepped(custom->steps) : builtinReducer(reduction.type_, reduction.op_);
  if (reduction.factor_ != 1) {
    checkFactor(reduction.type_, reduction.op_, reduction.factor_);
  }
  reducer.commutes = custom == nullptr || custom->commutes;
  reducer.isOrderFree = custom == nullptr && suitsAnyOrder(reduction.type_, reduction.op_);
  reducer.builtin = custom == nullptr;
  reducer.ranks = ranks;
  reducer.factor = reduction.factor_;
  return reducer;
}

const Custom* requirePairwise(const Reduction& reduction, bool reorders) {
  const Reducer reducer = Reducer::of(reduction, 2);
  // Sums and products of float8 are allowed although they are not refoldable. In Gloo and MPI they
  // round at each step, as 16-bit floats do.
  if (!reducer.refoldable && reduction.op() != Op::sum && reduction.op() != Op::product) {
    refuse("'", reduction.name(), "' has load and finish steps, which Gloo's and MPI's own ",
           "algorithms cannot run; use a Communicator");
  }
  if (reorders && !reducer.commutes) {
    refuse("'", reduction.name(), "' does not commute, and Gloo's own algorithms reorder the ",
           "operands; use a Communicator");
  }
  return Reducer::customOf(reduction);
}

}  // namespace detail

std::string_view Reduction::name() const {
  return custom_ != nullptr ? custom_->name : allfold::name(op_);
}

size_t Reduction::elementSize() const {
  return custom_ != nullptr ? custom_->steps.elementSize : sizeOf(type_);
}

std::optional<DataType> Reduction::type() const {
  return custom_ != nullptr ? custom_->type : type_;
}

}  // namespace allfold
