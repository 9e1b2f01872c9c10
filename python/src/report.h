// ALLFOLD_REPORT for process groups: when calls are counted, and when the table is printed.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <memory>
#include <optional>
#include <vector>

#include "report/report.h"

namespace allfold::pytorch {

/// The process's one report, or null if the variable is off.
std::shared_ptr<detail::Report> reportIfAsked();

/// Called when the default group ends. `members` identifies the group's ranks. Every rank sends its
/// counts through the store, and rank 0 prints them. With `waits`, a rank waits a few seconds for
/// the counts of ranks that have not ended yet.
void printJobsReport(detail::Report& report, c10d::Store& store, uint64_t members, int rank,
                     int size, bool waits) noexcept;

/// Called at exit. Prints the calls that printJobsReport() has not covered.
void printRemainingReport();

/// Times its own lifetime, and adds that to the report as a call, if there is a report.
class ReportedCall {
 public:
  /// Without `bytes`, only the time is added. That is for a wait on a call that has already been
  /// counted.
  ReportedCall(detail::Report* report, std::string_view name, uint64_t members,
               std::optional<size_t> bytes)
      : report_(name.empty() ? nullptr : report), name_(name), members_(members), bytes_(bytes) {
    if (report_ != nullptr) [[unlikely]] {
      start_ = detail::Report::Clock::now();
    }
  }
  ReportedCall(const ReportedCall&) = delete;
  ReportedCall& operator=(const ReportedCall&) = delete;

  ~ReportedCall() {
    if (report_ != nullptr) [[unlikely]] {
      const auto time = detail::Report::Clock::now() - start_;
      const detail::CallKind kind(name_, detail::CallKind::kTaken, members_);
      bytes_ ? report_->addCall(kind, *bytes_, time) : report_->addTime(kind, time);
    }
  }

 private:
  detail::Report* report_;
  std::string_view name_;
  uint64_t members_;
  std::optional<size_t> bytes_;
  detail::Report::Clock::time_point start_;
};

/// The total size of the tensors' stored values. It accepts any tensor, even one that the call will
/// refuse.
size_t bytesOf(at::TensorList tensors);

/// Counts a call that the gloo backend has begun. `arguments` has the call's lists of input and
/// output tensors.
void reportPassedOn(const std::shared_ptr<detail::Report>& report, std::string_view name,
                    const std::vector<std::vector<at::Tensor>>& arguments, c10d::Work& work);

}  // namespace allfold::pytorch
