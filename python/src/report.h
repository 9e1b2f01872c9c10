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

/// For the end of the default group, which `members` identifies. Rank 0 prints the calls of all
/// ranks, which come through the store. With `waits`, it gives them some time to end too.
void printJobsReport(detail::Report& report, c10d::Store& store, uint64_t members, int rank,
                     int size, bool waits) noexcept;

/// For the exit: prints the calls that no job's report has had.
void printRemainingReport();

/// Adds the time for which it lives to a report, if there is one.
class ReportedCall {
 public:
  /// Without `bytes`, it is a later wait of a call that has been counted.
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

/// Of the values that they store. It takes any tensor, even one that the call will refuse.
size_t bytesOf(at::TensorList tensors);

/// Counts a call that the gloo backend has begun. `arguments` has a list for each of its sides.
void reportPassedOn(const std::shared_ptr<detail::Report>& report, std::string_view name,
                    const std::vector<std::vector<at::Tensor>>& arguments, c10d::Work& work);

}  // namespace allfold::pytorch
