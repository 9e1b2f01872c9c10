// The first exchange of a call that crosses the network.
//
// Ranks that disagree may choose different algorithms, so this has one pattern whatever the call:
// a Bruck allgather, which up to kOpeningRadix ranks is a single round from all to all. It merges
// the ranks' descriptions, and small inputs ride along for as long as those agree.
#pragma once

#include <vector>

#include "base/memory.h"
#include "base/transport.h"
#include "call/call.h"

namespace allfold::detail {

class Opening {
 public:
  Opening(Transport& network, const WaitPolicy& policy);

  /// The largest input that can ride.
  size_t capacity() const { return capacity_; }

  /// Throws Dispute if the ranks do not agree. If the input `rides`, this completes the call.
  void run(const Call& call, bool rides);

  void leakBuffers();

 private:
  struct Header;

  void exchange(size_t known, size_t payload, Agreement& verdict);

  Transport& network_;
  const WaitPolicy& policy_;
  size_t capacity_;
  Scratch outbox_;  // A header, then the inputs of this rank and of those after it.
  Scratch inboxes_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<const void*> inputs_;  // By rank.
};

}  // namespace allfold::detail
