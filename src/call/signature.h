// What ranks tell each other about a call, and what they conclude.
#pragma once

#include <allfold/communicator.h>

#include <compare>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "call/pattern.h"

namespace allfold::detail {

struct CallSignature {
  enum Kind : uint8_t { builtin, custom, builtinOnDevice, customOnDevice, refused };

  Kind kind = builtin;  // First, so that a refusal is the greatest signature.
  Collective collective{};
  uint16_t elementSize = 0;
  uint16_t root = 0;
  Compression compression{};  // The lossy format requested, if the call can be compressed.
  Waiting waiting = Waiting::forAll;
  uint32_t reduction = 0;  // Reducer::codeOf() for a built-in reduction, or Custom::id.
  uint32_t layout = 0;     // A digest of a list of counts, if the call has one.
  uint64_t count = 0;

  void identify(const Reduction& given, size_t size, bool onDevice);
  bool isCustom() const { return kind == custom || kind == customOnDevice; }
  bool isOnDevice() const { return kind == builtinOnDevice || kind == customOnDevice; }

  /// A call with an element size of 0 moves raw bytes. Its count is the length of this rank's own
  /// block, so the ranks' counts need not agree.
  bool countsMayDiffer() const { return elementSize == 0; }

  auto operator<=>(const CallSignature&) const = default;
};
static_assert(sizeof(CallSignature) == 24 &&
              std::has_unique_object_representations_v<CallSignature>);

/// The least and the greatest signature seen, each with the lowest rank that gave it. Merging in
/// any order, and more than once, gives the same result, so all ranks reach one verdict.
struct Agreement {
  CallSignature least;
  CallSignature greatest;
  uint16_t leastRank = 0;
  uint16_t greatestRank = 0;
  uint32_t unitLimit = UINT32_MAX;  // The least of the ranks' Program::unitLimit.

  static Agreement of(const CallSignature& signature, int rank) {
    return {signature, signature, static_cast<uint16_t>(rank), static_cast<uint16_t>(rank)};
  }

  void merge(const Agreement& other);

  bool refused() const { return greatest.kind == CallSignature::refused; }
  bool holds() const { return !refused() && least == greatest; }

  /// Names two ranks that differ, and their values.
  ALLFOLD_API Error mismatch() const;
};

/// Thrown on every rank by the handshake of a call that cannot go ahead. It never reaches the
/// caller, who gets an Error instead.
struct CallMismatch : std::exception {
  explicit CallMismatch(const Agreement& verdict) : agreement(verdict) {}
  Agreement agreement;
};

}  // namespace allfold::detail
