#include "run/compressed_step.h"

namespace allfold::detail {
namespace {

/// A fold with compressed inputs or output. It works one block at a time, so that the partial sums
/// stay in L1.
class CompressedFold {
 public:
  CompressedFold(const Call& call, const Reducer& reducer, const Operands& operands)
      : call_(call),
        codec_(*call.codec),
        reducer_(reducer),
        operands_(operands),
        plain_(operands.sources.first(operands.sources.size() - operands.step.compressedSources)),
        compressed_(operands.sources.subspan(plain_.size())) {}

  void run() {
    const DefaultFloatModes modes;
    const size_t perBlock = kBlockBytes / reducer_.partialSize;
    for (size_t done = 0; done < operands_.count; done += perBlock) {
      const Slice part{done, std::min(perBlock, operands_.count - done)};
      Block sum;
      addUp(sum, part);
      operands_.step.to == Form::compressed ? encode(sum, part) : finish(sum, part);
    }
  }

 private:
  void addUp(Block& sum, Slice part) {
    if (!plain_.empty()) {
      Block packed;
      if (operands_.input != nullptr && !call_.plainInput()) {
        call_.read(&packed, {operands_.inputOffset + part.offset, part.count});
        *operands_.input = &packed;
      }
      reducer_.fold(&sum, Form::partial, plain_, operands_.step.from, part.count);
      for (const void*& source : plain_) {
        source = advanced(source, part.count * reducer_.sizeOf(operands_.step.from));
      }
    }
    Codec::Decode decode = plain_.empty() ? codec_.decode : codec_.add;
    for (const void* source : compressed_) {
      std::exchange(decode, codec_.add)(
          &sum, static_cast<const std::byte*>(source) + codec_.bytesOf(part.offset), part.count);
    }
  }

  void encode(const Block& sum, Slice part) const {
    std::byte* out = operands_.outs.front() + codec_.bytesOf(part.offset);
    if (call_.residual == nullptr) {
      codec_.encode(out, &sum, part.count);
      return;
    }
    void* residual = call_.residual + (operands_.position + part.offset) * reducer_.partialSize;
    const std::array<const void*, 2> terms{&sum, residual};
    reducer_.fold(residual, Form::partial, terms, Form::partial, part.count);
    codec_.encode(out, residual, part.count);
    codec_.subtract(residual, out, part.count);
  }

  void finish(const Block& sum, Slice part) const {
    const void* total = &sum;
    if (operands_.outputOffset && !call_.plainOutput()) {
      Block result;
      reducer_.fold(&result, Form::element, {&total, 1}, Form::partial, part.count);
      call_.write({*operands_.outputOffset + part.offset, part.count}, &result);
    } else {
      reducer_.fold(operands_.outs.front() + part.offset * reducer_.elementSize, Form::element,
                    {&total, 1}, Form::partial, part.count);
    }
  }

  const Call& call_;
  const Codec& codec_;
  const Reducer& reducer_;
  const Operands& operands_;
  std::span<const void*> plain_;
  std::span<const void*> compressed_;
};

void runPacking(const Call& call, const Reducer& reducer, const Operands& operands) {
  const size_t valueBytes = reducer.sizeOf(operands.step.from);
  const size_t bytes = operands.count * valueBytes;
  if (operands.step.packing.kind == Step::Packing::pack) {
    operands.writer->add({static_cast<const std::byte*>(operands.sources.front()), bytes},
                         floatWidthOf(call.type, valueBytes));
  } else if (operands.step.packing.kind == Step::Packing::unpack) {
    operands.reader->read({operands.outs.front(), bytes});
  } else {
    operands.writer->addPacked(operands.reader->next(bytes));
  }
}

}  // namespace

void runCompressedStep(const Call& call, const Reducer& reducer, const Operands& operands) {
  const Step& step = operands.step;
  if (step.folds) {
    CompressedFold(call, reducer, operands).run();
  } else if (step.packing.kind != Step::Packing::none) {
    runPacking(call, reducer, operands);
  } else {
    copyBytes(operands.outs.front(), operands.sources.front(), call.codec->bytesOf(operands.count));
  }
}

}  // namespace allfold::detail
