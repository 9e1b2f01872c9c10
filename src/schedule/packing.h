// The part of lowering that packs the messages between hosts without loss.
//
// Each message gets a place in scratch, and steps that fill or empty it. It has a part for each
// unit. A unit that this rank has received or packed before is copied from that message, still
// packed.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "schedule/program.h"

namespace allfold::detail {

class Packing {
 public:
  /// Finds where a region's plain values lie, and takes fresh scratch for a region.
  using PlaceOf = std::function<Place(const Region&)>;

  explicit Packing(const Schedule& schedule, const std::function<bool(int peer)>& isLocal);

  /// Adds the steps that make the message for `region` to `stage`, and returns its place.
  Place send(Stage& stage, const Region& region, const PlaceOf& placeOf,
             const PlaceOf& takeScratch);

  /// For a message that will have arrived in `message` when `stage` begins.
  void receive(Stage& stage, const Transfer& transfer, const Place& message,
               const PlaceOf& placeFor);

  /// For anything else that writes to `out`. If that is a copy, `source` is what it copies.
  void overwrite(const Region& out, const Region* source = nullptr);

 private:
  using Unit = std::tuple<Space, uint32_t, bool, uint32_t>;

  /// Where a unit lies packed.
  struct Part {
    Place message;
    Piece piece;  // Of the whole message.
    uint32_t index;
    int sender;  // Step::kOwnMessage if this rank has made it.
  };

  static Unit unitOf(const Region& region, uint32_t index) {
    return {region.space, region.allocation, region.piece.ofOutput, region.piece.first + index};
  }
  const Part* find(const Region& region, uint32_t index) const;

  std::vector<bool> isReadHere_;  // By allocation: whether it is needed unpacked.
  std::map<Unit, Part> parts_;

  /// By stage, first unit and number of units. Within a stage, one message serves all peers.
  std::map<std::tuple<const Stage*, Unit, uint32_t>, Place> made_;
};

}  // namespace allfold::detail
