#include "report.h"

#include <thread>

#include "base/process_wide.h"
#include "base/settings.h"
#include "base/text.h"

namespace allfold::pytorch {
namespace {

using detail::Report;

// How long a rank that ends waits for the counts of others, which may have died.
constexpr std::chrono::seconds kTimeForCounts{10};

/// Keeps the report alive after the groups have ended, so that it can be printed at exit.
std::atomic<std::shared_ptr<Report>>& keptReport() {
  static std::atomic<std::shared_ptr<Report>> kept;
  return kept;
}

std::string_view whyPassedOn(const std::vector<std::vector<at::Tensor>>& arguments) {
  for (const auto& tensors : arguments) {
    if (!std::ranges::all_of(tensors, &at::Tensor::is_cpu)) {
      return "passed on to gloo: a tensor on a GPU";
    }
  }
  return "passed on to gloo: allfold does not have this form of the call";
}

}  // namespace

std::shared_ptr<Report> reportIfAsked() {
  if (!detail::reportSetting()) {
    return nullptr;
  }
  std::shared_ptr<Report> report = detail::processWide<Report>();
  keptReport() = report;
  return report;
}

void printJobsReport(Report& report, c10d::Store& store, uint64_t members, int rank, int size,
                     bool waits) noexcept try {
  const auto deadline = Report::Clock::now() + (waits ? kTimeForCounts : std::chrono::seconds());
  const auto keyOf = [&](int sender) { return detail::concat("report ", members, " of ", sender); };
  const auto send = [&](const std::string& message, int /*receiver*/) {
    store.set(keyOf(rank), message);
  };
  // Poll, because the store's own wait prints a message when it times out.
  const auto receive = [&](int sender) {
    while (!store.check({keyOf(sender)})) {
      if (Report::Clock::now() >= deadline) {
        return std::string();
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return store.get_to_str(keyOf(sender));
  };
  detail::CallCounts counts = report.take();
  try {
    counts.collect(rank, size, {send, receive});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the store's host has ended.
  }
  if (rank == 0 && !counts.kinds.empty()) {
    detail::logLine(counts.table(size));
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): the group must still end.
}

// A forked child gets a new report from processWide(), and so leaves its parent's calls alone.
void printRemainingReport() {
  if (keptReport().load()) {
    if (const detail::CallCounts counts = detail::processWide<Report>()->take();
        !counts.kinds.empty()) {
      detail::logLine(counts.table(0));
    }
  }
}

size_t bytesOf(at::TensorList tensors) {
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) {
      bytes += (tensor.is_sparse() ? tensor._values() : tensor).numel() * tensor.element_size();
    }
  }
  return bytes;
}

// The gloo backend's threads end calls in any order, so the ranks' times are not compared.
void reportPassedOn(const std::shared_ptr<Report>& report, std::string_view name,
                    const std::vector<std::vector<at::Tensor>>& arguments, c10d::Work& work) {
  const detail::CallKind kind(name, whyPassedOn(arguments));
  size_t bytes = 0;
  for (const auto& tensors : arguments) {
    bytes = std::max(bytes, bytesOf(tensors));
  }
  report->addCall(kind, bytes, {});
  c10::intrusive_ptr<c10::ivalue::Future> future;
  try {
    future = work.getFuture();
  } catch (const c10::Error&) {
    return;  // The gloo backend's reduce-scatters have no future, and so stay untimed.
  }
  future->addCallback(
      [report, kind, start = Report::Clock::now()](c10::ivalue::Future& /*future*/) {
        report->addTime(kind, Report::Clock::now() - start);
      });
}

}  // namespace allfold::pytorch
