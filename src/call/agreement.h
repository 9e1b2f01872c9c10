// What ranks tell each other about a call, and what they conclude.
#pragma once

#include <allfold/communicator.h>

#include <compare>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace allfold::detail {

std::string_view name(Collective collective) noexcept;

struct Description {
  enum Kind : uint8_t { builtin, custom, builtinOnDevice, customOnDevice, refused };

  Kind kind = builtin;  // First, so that a refusal is the greatest description.
  Collective collective{};
  uint16_t elementSize = 0;
  int32_t root = 0;
  uint32_t reduction = 0;  // The type above the operation, or Custom::id.
  uint32_t layout = 0;     // A digest of each buffer's count in a fused call.
  uint64_t count = 0;

  void identify(const Reduction& given, size_t size, bool onDevice);
  bool isCustom() const { return kind == custom || kind == customOnDevice; }
  bool isOnDevice() const { return kind == builtinOnDevice || kind == customOnDevice; }

  auto operator<=>(const Description&) const = default;
};
static_assert(sizeof(Description) == 24 && std::has_unique_object_representations_v<Description>);

/// The least and the greatest description seen, each with the lowest rank that gave it. Merging in
/// any order, and more than once, gives the same result, so all ranks reach one verdict.
struct Agreement {
  Description least;
  Description greatest;
  int32_t leastRank = 0;
  int32_t greatestRank = 0;

  static Agreement of(const Description& description, int rank) {
    return {description, description, rank, rank};
  }

  void merge(const Agreement& other);

  bool refused() const { return greatest.kind == Description::refused; }
  bool holds() const { return !refused() && least == greatest; }

  /// Names two ranks that differ, and their values.
  Error mismatch() const;
};

/// Thrown on every rank by the first exchange of a call that cannot go ahead. It never reaches the
/// caller, who gets an Error instead.
struct Dispute : std::exception {
  explicit Dispute(const Agreement& verdict) : agreement(verdict) {}
  Agreement agreement;
};

}  // namespace allfold::detail
