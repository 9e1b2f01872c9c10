// The ways in which a backend gives rise to another group: split, merge, shrink and reconfigure.
#include <algorithm>
#include <charconv>
#include <iomanip>
#include <numeric>
#include <set>

#include "backend.h"
#include "base/text.h"
#include "failure.h"
#include "gil.h"

namespace allfold::pytorch {

Origin Backend::origin() const {
  const std::scoped_lock lock(mutex_);
  if (!origin_.store) {
    throw Failure(ErrorCode::invalidArgument, Session::kClosed);
  }
  return origin_;
}

#ifdef ALLFOLD_TORCH_HAS_split
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const WithoutGil released;
  const auto own = std::ranges::find(ranks, rank_);
  if (own == ranks.end()) {
    return nullptr;
  }
  const Origin parent = origin();
  Origin child{store, options->group_name, {}};
  for (const int rank : ranks) {
    child.globalRanks.push_back(parent.globalRanks.at(rank));
  }
  const auto rank = static_cast<int>(own - ranks.begin());
  auto connected = child.connect(rank, options->timeout, {ranks.begin(), ranks.end()});
  return c10::make_intrusive<Backend>(rank, std::move(child), std::move(connected));
}

// The members may come from several worlds, so their ranks in the merged group serve as their
// global ranks.
c10::intrusive_ptr<c10d::Backend> Backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const c10::intrusive_ptr<Options>& options,
                                                 const int& rank, const int& size) {
  const WithoutGil released;
  if (rank >= size) {
    throw Failure(ErrorCode::invalidArgument,
                  detail::concat("more than ", size, " ranks have merged on this store"));
  }
  Origin merged{store, options->group_name, std::vector<uint64_t>(size)};
  std::iota(merged.globalRanks.begin(), merged.globalRanks.end(), 0);
  auto connected = merged.connect(rank, options->timeout);
  return c10::make_intrusive<Backend>(rank, std::move(merged), std::move(connected));
}
#endif

#ifdef ALLFOLD_TORCH_HAS_shrink
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<int64_t>& excluded, int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  constexpr int kAbortFirst = 1;  // SHRINK_ABORT, which has no name in C++.
  const WithoutGil released;
  const Origin parent = origin();
  std::string prefix = detail::concat("shrink ", uuid_, " without");
  std::vector<uint64_t> members;
  std::vector<uint64_t> survivors;
  int own = -1;
  for (int rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(excluded, rank) > 0) {
      prefix += detail::concat(' ', rank);
    } else {
      own = rank == rank_ ? static_cast<int>(members.size()) : own;
      members.push_back(parent.globalRanks[rank]);
      survivors.push_back(rank);
    }
  }
  if (own < 0 || std::cmp_not_equal(members.size() + excluded.size(), size_)) {
    throw Failure(ErrorCode::invalidArgument,
                  "shrink must exclude other ranks of the group, each once");
  }
  if ((flags & kAbortFirst) != 0) {
    session()->abort();
  }
  Origin child = parent.within(prefix, std::move(members));
  auto connected = child.connect(own, options ? options->timeout : session()->timeout(), survivors);
  return c10::make_intrusive<Backend>(own, std::move(child), std::move(connected));
}
#endif

#ifdef ALLFOLD_TORCH_HAS_reconfigure
namespace {

constexpr std::string_view kHandleStart = "allfold:";

uint64_t globalRankIn(const std::string& handle) {
  uint64_t rank = 0;
  const char* end = handle.data() + handle.size();
  if (!handle.starts_with(kHandleStart) ||
      std::from_chars(handle.data() + handle.rfind(':') + 1, end, rank) !=
          std::from_chars_result{end, {}}) {
    throw Failure(ErrorCode::invalidArgument,
                  detail::concat("'", handle, "' is not a reconfigure handle of allfold's"));
  }
  return rank;
}

}  // namespace

// Handles sort by rank, so a set of them keeps the ranks' order.
c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  return detail::concat(kHandleStart, std::setfill('0'), std::setw(4), rank_, ':', token_, ':',
                        uuid_, ':', origin().globalRanks[rank_]);
}

Backend::Handle Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  const WithoutGil released;
  auto handles = std::visit([](const auto& all) { return std::vector(all.begin(), all.end()); },
                            options.handles);
  if (!std::holds_alternative<decltype(handles)>(options.handles)) {
    std::ranges::sort(handles);
  }
  std::vector<uint64_t> members(handles.size());
  std::ranges::transform(handles, members.begin(), globalRankIn);
  if (std::set(handles.begin(), handles.end()).size() < handles.size()) {
    throw Failure(ErrorCode::invalidArgument, "reconfigure handles must be unique");
  }
  const auto own =
      static_cast<int>(std::ranges::find(handles, get_reconfigure_handle()) - handles.begin());
  if (own == std::ssize(handles)) {
    throw Failure(ErrorCode::invalidArgument,
                  "this rank's current reconfigure handle is not part of the new communicator");
  }
  const Origin next = origin().within(detail::concat("reconfigure ", options.uuid), members);
  if (next.store->add(detail::concat("uses by rank ", own), 1) > 1) {
    throw Failure(ErrorCode::invalidArgument,
                  detail::concat("the uuid ", options.uuid,
                                 " was already used; each reconfigure needs a new one"));
  }
  const std::shared_ptr<Session> old = session();
  const auto connected = next.connect(own, options.timeout.value_or(old->timeout()));
  connected->setTimeout(old->timeout());

  // End the old session only now. Until all ranks have connected, one may still be in its last call
  // on it.
  old->abort();
  old->close();
  {
    const std::scoped_lock lock(mutex_);
    origin_.globalRanks = std::move(members);
    passed_.clear();
  }
  rank_ = own;
  size_ = static_cast<int>(handles.size());
  uuid_ = options.uuid;
  calls_ = 0;
  refusedByGloo_ = false;
  session_ = connected;
  auto work = c10::make_intrusive<Work>(
      rank_, 0, WorkInfo{detail::Collective::barrier, c10d::OpType::UNKNOWN, nullptr});
  work->complete(nullptr);
  return work;
}
#endif

}  // namespace allfold::pytorch
