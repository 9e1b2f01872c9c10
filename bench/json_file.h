#pragma once

#include <nlohmann/json.hpp>

#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {

/// Where --json goes. Without a path it does nothing.
class JsonFile {
 public:
  /// Fails before the run, and leaves an existing file as it is until write().
  explicit JsonFile(std::string path) : path_(std::move(path)) {
    if (!path_.empty()) {
      require(std::ofstream(path_, std::ios::app));
    }
  }

  void write(const nlohmann::ordered_json& results) const {
    if (!path_.empty()) {
      require(std::ofstream(path_) << results.dump(2) << '\n' << std::flush);
    }
  }

 private:
  void require(const std::ostream& stream) const {
    if (!stream) {
      throw std::runtime_error("cannot write to " + path_);
    }
  }

  std::string path_;
};

}  // namespace bench
