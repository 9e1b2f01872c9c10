#include "base/limits.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace allfold::detail {
namespace {

// Values from here on mean that there is no limit. Cgroups version 1 writes that as -1 or a huge
// number, and version 2 as "max".
constexpr int64_t kNoLimit = int64_t{1} << 60;

/// Opens a file in the classic locale, because the kernel's numbers do not follow the program's
/// locale.
std::ifstream openKernelFile(const std::string& path) {
  std::ifstream file;
  file.imbue(std::locale::classic());
  file.open(path);
  return file;
}

/// Returns the folders of the process's cgroup for `controller`, and of all its ancestors. In a
/// container only the upper folders may exist, because the container's own cgroup is mounted as the
/// root.
std::vector<std::string> groupsFor(const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups = openKernelFile("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty() ||
        (',' + controllers + ',').find(',' + controller + ',') != std::string::npos) {
      // Not std::filesystem::path, which GCC 12's library corrupts when an allocation fails.
      const std::string root = "/sys/fs/cgroup/" + (controllers.empty() ? "" : controller);
      path += path.ends_with('/') ? "" : "/";
      for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
        folders.push_back(root + path.substr(0, end + 1));
      }
    }
  }
  return folders;
}

std::optional<int64_t> numberIn(const std::string& file) {
  int64_t number = 0;
  return openKernelFile(file) >> number && number >= 0 && number < kNoLimit ? std::optional(number)
                                                                            : std::nullopt;
}

/// Reads a file with a name and a number on each line, and returns the sum of the numbers for
/// `names`.
int64_t sumIn(const std::string& file, std::initializer_list<std::string_view> names) {
  int64_t sum = 0;
  std::ifstream lines = openKernelFile(file);
  std::string name;
  for (int64_t number = 0; lines >> name >> number; lines.ignore(80, '\n')) {
    sum += std::ranges::count(names, name) * number;
  }
  return sum;
}

int64_t machineBytes(std::initializer_list<std::string_view> names) {
  return sumIn("/proc/meminfo", names) * 1024;
}

struct Room {
  int64_t limit = kNoLimit;
  int64_t available = kNoLimit;
};

// Cached files and free swap count as available, because the kernel drops the cache, and then
// swaps, before it kills a process.
Room roomIn(const std::string& group) {
  const auto number = [&](const char* name) { return numberIn(group + name); };
  const std::optional<int64_t> version1 = number("memory.limit_in_bytes");
  const std::optional<int64_t> limit = version1 ? version1 : number("memory.max");
  if (!limit) {
    return {};
  }
  const int64_t used = number(version1 ? "memory.usage_in_bytes" : "memory.current").value_or(0);
  const int64_t cached =
      version1 ? sumIn(group + "memory.stat", {"total_active_file", "total_inactive_file"})
               : sumIn(group + "memory.stat", {"active_file", "inactive_file"});
  const int64_t swap =
      std::min(version1 ? number("memory.memsw.limit_in_bytes").value_or(kNoLimit) - *limit
                        : number("memory.swap.max").value_or(kNoLimit),
               machineBytes({"SwapFree:"}));
  return {*limit + swap, std::max<int64_t>(*limit + swap - used + cached, 0)};
}

int64_t leastRoom(int64_t Room::* kind, int64_t least) {
  for (const std::string& group : groupsFor("memory")) {
    least = std::min(least, roomIn(group).*kind);
  }
  return least;
}

}  // namespace

size_t memoryLimit() {
  return static_cast<size_t>(
      leastRoom(&Room::limit, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)));
}

size_t memoryAvailable() {
  const int64_t machine = machineBytes({"MemAvailable:", "SwapFree:"});  // 0 without /proc.
  return static_cast<size_t>(leastRoom(&Room::available, machine > 0 ? machine : kNoLimit));
}

CpuQuota cpuQuota() {
  CpuQuota tightest;
  for (const std::string& group : groupsFor("cpu")) {
    double quota = 0;
    double period = 0;
    if (!(openKernelFile(group + "cpu.max") >> quota >> period)) {
      quota = static_cast<double>(numberIn(group + "cpu.cfs_quota_us").value_or(0));
      period = static_cast<double>(numberIn(group + "cpu.cfs_period_us").value_or(0));
    }
    if (struct stat status{}; quota > 0 && period > 0 && quota / period < tightest.cores &&
                              stat(group.c_str(), &status) == 0) {
      tightest = {quota / period, status.st_ino};
    }
  }
  return tightest;
}

long spareCores() noexcept {
  static const long online = sysconf(_SC_NPROCESSORS_ONLN);
  // Three averages, and then the threads that are runnable, as in "0.20 0.18 0.12 1/80 11206".
  std::array<char, 128> line{};
  const Descriptor file(open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  const ssize_t length = read(file.get(), line.data(), line.size());
  std::string_view text(line.data(), std::max<ssize_t>(length, 0));
  text = text.substr(0, text.find('/'));
  text.remove_prefix(text.rfind(' ') + 1);
  long runnable = online;
  std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), runnable);
  return online - runnable;
}

}  // namespace allfold::detail
