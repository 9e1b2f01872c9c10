#include "call/checker.h"

#include <algorithm>

#include "base/buffer_checks.h"
#include "base/device_pointer.h"
#include "base/digest.h"
#include "base/settings.h"
#include "reduce/registry.h"

namespace allfold::detail {
namespace {

// Whether the reducer that was chosen for `last` can be reused for `next`. Of the custom reducers,
// only MPI_MAXLOC and MPI_MINLOC qualify, because any other may be a new reducer at the address of
// a freed one.
bool isSame(const Reduction& last, const Reduction& next) {
  const Custom* custom = Reducer::customOf(next);
  return custom == nullptr ? Reducer::isSameBuiltin(last, next)
                           : custom == Reducer::customOf(last) && findsLocations(*custom);
}

}  // namespace

const Call& CallChecker::check(const Arguments& arguments, const Device* device) {
  if (arguments.localError != nullptr) {
    refuse(arguments.localError);
  }
  Call& call = call_;
  // Most calls are of the same kind as the last one, and looking up the reducer takes a fifth of
  // the time of a small call, so it is done only when the kind changes.
  if (!reduction_ || !isSame(*reduction_, arguments.reduction) || device != device_ ||
      arguments.collective != call.signature.collective || arguments.root != call.root) {
    device_ = device;
    checkKind(arguments);
  }
  call.collective = arguments.collective;
  call.in = static_cast<const std::byte*>(arguments.in);
  call.out = static_cast<std::byte*>(arguments.out);
  call.signature.count = call.count = arguments.count;
  call.signature.layout = 0;
  call.signature.waiting = arguments.waiting;
  call.inLayout = call.outLayout = nullptr;
  call.variable = nullptr;
  call.aliased = false;
  call.signature.compression = Compression::none;
  call.codec = nullptr;
  const Counts* counts = arguments.counts;
  if (counts != nullptr) {
    checkCounts(*counts, call);
  }
  const Pattern& pattern = call.pattern();
  if (pattern.extra == Extra::bufferList) {
    checkFused(arguments.buffers, call);
  } else if (pattern.givers == Ranks::none) {
    // allocate() passes its size as the count.
    checkedBytes(call.count, static_cast<size_t>(size_) + 1);
    call.count = 0;
  } else if (arguments.inShape != nullptr) {
    checkViews(arguments, call);
  } else if (counts != nullptr && !(counts->inStarts.empty() && counts->outStarts.empty())) {
    call.variable = &counts_;
  } else {
    checkBuffers(call);
  }
  if ((call.count == 0 && pattern.extra != Extra::pairCounts) || arguments.validateOnly) {
    call.collective = Collective::barrier;
    call.count = 0;
  }
  if (isLossy(compression_.format)) [[unlikely]] {
    chooseCodec(arguments, call);
  }
  return call;
}

// Decides whether the call uses lossy compression. In a fused call on the host, each buffer is
// judged by its own size later. On a GPU the buffers travel as one, so all of them must be large
// enough.
void CallChecker::chooseCodec(const Arguments& arguments, Call& call) const {
  if (!canBeCompressed(arguments.collective, arguments.reduction)) {
    return;
  }
  call.signature.compression = compression_.format;
  const auto isLarge = [&](const Buffer& buffer) {
    return buffer.count * call.reducer.elementSize >= kLeastCompressedBytes;
  };
  if (arguments.buffers.empty()
          ? call.largestInput() >= kLeastCompressedBytes
          : device_ == nullptr || std::ranges::all_of(arguments.buffers, isLarge)) {
    call.codec = &codecFor(compression_.format, call.reducer.partialSize);
    call.residual = compression_.residual;
  }
}

void CallChecker::checkKind(const Arguments& arguments) {
  reduction_.reset();
  if (arguments.root < 0 || arguments.root >= size_) {
    refuse("the root is ", arguments.root, "; it must be 0 to ", size_ - 1);
  }
  // The members are set one by one, here and in check(), because clearing the whole Call would take
  // a tenth of the time of a small call.
  call_.signature = {.collective = arguments.collective,
                     .root = static_cast<uint16_t>(arguments.root)};
  call_.collective = arguments.collective;
  call_.root = arguments.root;
  call_.rank = rank_;
  call_.size = size_;
  call_.converter = nullptr;
  call_.residual = nullptr;
  call_.type = arguments.reduction.type().value_or(DataType::uint8);
  chooseReducer(arguments.reduction, call_);
  reduction_ = arguments.reduction;
}

// A call whose counts are all equal runs as the plain collective. alltoallv is the exception,
// because a rank cannot tell whether the other ranks' counts are equal too.
void CallChecker::checkCounts(const Counts& counts, Call& call) {
  if (device_ != nullptr) {
    refuse("the forms with a count for each rank take host memory, not a GPU's");
  }
  const Pattern& pattern = call.pattern();
  counts_.assign(counts, pattern, size_);
  call.count = counts_.largestBlock();
  const std::span<const size_t> list = pattern.scatters() ? counts.in : counts.out;
  if (pattern.extra == Extra::pairCounts) {
    call.variable = &counts_;
    if (call.in == call.out && call.in != nullptr && counts.inStarts.empty() &&
        !std::ranges::equal(counts.in, counts.out)) {
      refuse("the input can be the output only if the two lists of counts are equal");
    }
  } else if (std::cmp_equal(std::ranges::count(list, call.count), size_)) {
    call.signature.count = call.count;
  } else {
    call.variable = &counts_;
    call.signature.count = counts_.total(pattern.gathers());
    call.signature.layout = shortDigestOf(std::as_bytes(list)) | 1;
    checkedBytes(call.signature.count, call.storedSize());
  }
}

void CallChecker::chooseReducer(const Reduction& reduction, Call& call) {
  const Custom* custom = Reducer::customOf(reduction);
  call.bufferReducer = takesWholeBuffers(reduction) ? custom : nullptr;
  if (call.bufferReducer != nullptr && (call.pattern().scatters() || device_ != nullptr)) {
    refuse("'", custom->name,
           "' takes whole buffers, so it is for allreduce and reduce, on host memory");
  }
  const bool onlyMoves =
      call.bufferReducer != nullptr ||
      (custom == nullptr && !call.pattern().folds && call.pattern().givers != Ranks::none);
  // It is built in place. Assigning it would read back bytes that were stored a moment ago, which
  // stalls the core for a twentieth of a small call.
  new (&call.reducer) Reducer(onlyMoves ? Reducer::copying(reduction.elementSize())
                                        : Reducer::of(reduction, static_cast<size_t>(size_)));
  call.signature.identify(reduction, call.reducer.elementSize,
                          device_ != nullptr && call.collective != Collective::barrier);
  if (custom != nullptr) {
    call.reducer.thrown = custom->mayThrow ? &thrown_ : nullptr;
  }
  if (custom != nullptr ? hasPaddedElements(*custom) : reduction.op() == Op::scaledSum) {
    converter_ = call.reducer;
    call.converter = &converter_;
    call.reducer = converter_.within(Form::partial);
  }
}

void CallChecker::checkViews(const Arguments& arguments, Call& call) {
  const size_t size = call.storedSize();
  const Layout* input =
      call.gives() ? &input_.emplace(call.in, *arguments.inShape, size, "input") : nullptr;
  const Layout* output = nullptr;
  if (call.gets()) {
    const bool same = call.in == call.out && *arguments.inShape == *arguments.outShape;
    output = input != nullptr && same
                 ? input
                 : &output_.emplace(call.out, *arguments.outShape, size, "output");
  }
  const auto countOf = [](const Layout* view) { return view != nullptr ? view->count() : 0; };
  call.signature.count = call.count =
      input != nullptr ? countOf(input) / static_cast<size_t>(call.inputBlocks()) : countOf(output);
  checkedBytes(call.count, static_cast<size_t>(size_));
  if (countOf(input) != call.inputCount() || countOf(output) != call.outputCount()) {
    refuse("the input view has ", countOf(input), " elements, which does not suit the output's ",
           countOf(output));
  }
  call.inLayout = input != nullptr && !input->isContiguous() ? input : nullptr;
  call.outLayout = output != nullptr && !output->isContiguous() ? output : nullptr;
  if (call.inLayout == nullptr && call.outLayout == nullptr) {
    checkBuffers(call);
    return;
  }
  checkPlace(call.in, countOf(input), call.out, countOf(output));
  if (output != nullptr) {
    output->checkWritable();
    if (input != nullptr) {
      input->checkApartFrom(*output);
    }
  }
  call.aliased = call.pattern().scatters() && call.in == call.out;
}

void CallChecker::checkPlace(const void* in, size_t inBytes, const void* out,
                             size_t outBytes) const {
  const auto check = [&](const void* pointer, const char* role) {
    device_ != nullptr ? device_->checkPointer(pointer, role) : checkOnHost(pointer, role);
  };
  if (inBytes > 0) {
    check(in, "input");
  }
  if (outBytes > 0 && (out != in || inBytes == 0)) {
    check(out, "output");
  }
}

void CallChecker::checkBuffers(Call& call) const {
  const Pattern& pattern = call.pattern();
  const size_t size = call.storedSize();
  if (call.variable == nullptr && (pattern.scatters() || pattern.gathers())) {
    checkedBytes(call.count, size * static_cast<size_t>(size_));
  }
  const size_t inBytes = checkedBytes(call.inputCount(), size);
  const size_t outBytes = checkedBytes(call.outputCount(), size);
  checkBuffer(call.in, inBytes, "input");
  checkBuffer(call.out, outBytes, "output");
  checkPlace(call.in, inBytes, call.out, outBytes);

  if (!pattern.scatters() && !pattern.gathers()) {
    checkOverlap(call.in, inBytes, call.out, outBytes,
                 call.in == call.out || inBytes == 0 || outBytes == 0);
    return;
  }
  // In place, the rank's own block has one address in both buffers.
  const bool inPlace = addressOf(call.in) + call.inputBlock(rank_).offset * size ==
                       addressOf(call.out) + call.outputBlock(rank_).offset * size;
  call.aliased = call.in == call.out && pattern.scatters() && size_ > 1 &&
                 (pattern.gathers() || (pattern.folds && !inPlace));
  checkOverlap(call.in, inBytes, call.out, outBytes,
               inBytes == 0 || outBytes == 0 || call.aliased ||
                   (inPlace && (call.in == call.out || pattern.scatters() != pattern.gathers())));
}

void CallChecker::checkFused(std::span<const Buffer> buffers, Call& call) {
  CallSignature& whole = call.signature;
  extents_.clear();
  for (const Buffer& buffer : buffers) {
    const size_t bytes = checkedBytes(buffer.count, call.storedSize());
    checkBuffer(buffer.in, bytes, "input");
    checkBuffer(buffer.out, bytes, "output");
    checkPlace(buffer.in, bytes, buffer.out, bytes);
    whole.count += buffer.count;
    whole.layout = shortDigestOf(std::as_bytes(std::span(&buffer.count, 1)), whole.layout);
    if (bytes > 0) {
      extents_.push_back({addressOf(buffer.out), addressOf(buffer.out) + bytes, true});
      if (buffer.in != buffer.out) {
        extents_.push_back({addressOf(buffer.in), addressOf(buffer.in) + bytes, false});
      }
    }
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  uintptr_t usedTo = 0;
  uintptr_t writtenTo = 0;
  for (const Extent& extent : extents_) {
    if (extent.begin < (extent.written ? usedTo : writtenTo)) {
      refuse("an output of the fused call overlaps another buffer");
    }
    usedTo = std::max(usedTo, extent.end);
    writtenTo = extent.written ? extent.end : writtenTo;
  }
}

}  // namespace allfold::detail
