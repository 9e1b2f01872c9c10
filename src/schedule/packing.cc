#include "schedule/packing.h"

#include <algorithm>

namespace allfold::detail {

Packing::Packing(const Schedule& schedule, const std::function<bool(int peer)>& isLocal)
    : isReadHere_(schedule.allocations.size()) {
  const auto noteRead = [&](const Region& region) {
    if (region.space == Space::scratch) {
      isReadHere_[region.allocation] = true;
    }
  };
  for (const Round& round : schedule.rounds) {
    for (const auto& [peer, region] : round.sends) {
      if (isLocal(peer)) {
        noteRead(region);
      }
    }
    for (const Operation& operation : round.operations) {
      std::ranges::for_each(operation.sources, noteRead);
    }
  }
}

const Packing::Part* Packing::find(const Region& region, uint32_t index) const {
  const auto found = parts_.find(unitOf(region, index));
  return found != parts_.end() ? &found->second : nullptr;
}

// The message is built with one step for each run of units. A run's units either all need packing,
// or are already packed and follow each other in one earlier message.
Place Packing::send(Stage& stage, const Region& region, const PlaceOf& placeOf,
                    const PlaceOf& takeScratch) {
  const uint32_t units = region.piece.units;
  const auto runFrom = [&](uint32_t first) {
    const Part* start = find(region, first);
    uint32_t end = first + 1;
    for (; end < units; ++end) {
      const Part* next = find(region, end);
      const bool follows = start != nullptr && next != nullptr && next->message == start->message &&
                           next->index == start->index + end - first;
      if (!follows && (start != nullptr || next != nullptr)) {
        break;
      }
    }
    return end - first;
  };
  if (const Part* part = find(region, 0);
      part != nullptr && part->piece.units == units && runFrom(0) == units) {
    return part->message;
  }
  const auto [made, isNew] = made_.try_emplace({&stage, unitOf(region, 0), units});
  if (!isNew) {
    return made->second;
  }
  const Place message = made->second = takeScratch(region);
  for (uint32_t first = 0; first < units;) {
    const Region run = region[{first, runFrom(first)}];
    Step step{run.piece, region.form, region.form, false, {}, {message}};
    step.outs.front().skipped = first;
    if (const Part* part = find(region, first)) {
      step.sources = {part->message};
      step.sources.front().skipped = part->index;
      step.packing = {Step::Packing::passOn, part->piece.units, part->sender};
    } else {
      step.sources = {placeOf(run)};
      step.packing = {Step::Packing::pack};
    }
    stage.steps.push_back(std::move(step));
    first += run.piece.units;
  }
  for (uint32_t index = 0; index < units; ++index) {
    parts_[unitOf(region, index)] = {message, region.piece, index, Step::kOwnMessage};
  }
  return message;
}

void Packing::receive(Stage& stage, const Transfer& transfer, const Place& message,
                      const PlaceOf& placeFor) {
  const auto& [peer, region] = transfer;
  if (region.space != Space::scratch || isReadHere_[region.allocation]) {
    Step step{region.piece, region.form, region.form, false, {message}, {placeFor(region)}};
    step.packing = {Step::Packing::unpack, region.piece.units, peer};
    stage.steps.push_back(std::move(step));
  }
  for (uint32_t index = 0; index < region.piece.units; ++index) {
    parts_[unitOf(region, index)] = {message, region.piece, index, peer};
  }
}

// Packed parts stay valid for a copy only if it keeps the units' numbers, because units with other
// numbers may have other lengths.
void Packing::overwrite(const Region& out, const Region* source) {
  const bool keepsUnits = source != nullptr && source->piece == out.piece;
  for (uint32_t index = 0; index < out.piece.units; ++index) {
    if (const Part* part = keepsUnits ? find(*source, index) : nullptr) {
      parts_[unitOf(out, index)] = *part;
    } else {
      parts_.erase(unitOf(out, index));
    }
  }
}

}  // namespace allfold::detail
