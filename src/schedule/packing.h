// The part of lowering that adds lossless compression (*packing*) to the messages between hosts.
//
// Each message gets a place in scratch memory, and steps that pack data into it or unpack data from
// it. A message has one part for each unit. A unit that this rank has received or packed before is
// copied from that earlier message, still packed.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "schedule/program.h"

namespace allfold::detail {

class Packing {
 public:
  /// Maps a region to a place: either where its unpacked values lie, or fresh scratch for it.
  using PlaceOf = std::function<Place(const Region&)>;

  explicit Packing(const Schedule& schedule, const std::function<bool(int peer)>& isLocal);

  /// Adds the steps that make the message for `region` to `stage`, and returns its place.
  Place send(Stage& stage, const Region& region, const PlaceOf& placeOf,
             const PlaceOf& takeScratch);

  /// Records a packed message that will have arrived in `message` when `stage` begins. Adds a step
  /// that unpacks it to `stage`, unless this rank only forwards it.
  void receive(Stage& stage, const Transfer& transfer, const Place& message,
               const PlaceOf& placeFor);

  /// Records that something other than a receive writes to `out`, which makes its packed parts
  /// stale. If the write is a copy, `source` is the region that is copied.
  void overwrite(const Region& out, const Region* source = nullptr);

 private:
  using Unit = std::tuple<Space, uint32_t, bool, uint32_t>;

  /// Where the packed form of a unit lies.
  struct Part {
    Place message;
    Piece piece;  // The piece that the whole message holds.
    uint32_t index;
    int sender;  // Step::kOwnMessage if this rank has made it.
  };

  static Unit unitOf(const Region& region, uint32_t index) {
    return {region.space, region.allocation, region.piece.ofOutput, region.piece.first + index};
  }
  const Part* find(const Region& region, uint32_t index) const;

  std::vector<bool> isReadHere_;  // By allocation: whether it is needed unpacked.
  std::map<Unit, Part> parts_;

  /// The messages made so far, by stage, first unit and number of units. Within a stage, the same
  /// message is sent to all peers that need those units.
  std::map<std::tuple<const Stage*, Unit, uint32_t>, Place> made_;
};

}  // namespace allfold::detail
