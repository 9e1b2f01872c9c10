#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace allfold::detail {

/// The reason for an error, cut to a fixed size so that it can travel to other ranks.
class ErrorText {
 public:
  ErrorText() = default;
  explicit ErrorText(std::string_view text) { text.copy(letters_.data(), letters_.size()); }

  std::string_view text() const { return {letters_.begin(), std::ranges::find(letters_, '\0')}; }

 private:
  std::array<char, 256> letters_{};
};

}  // namespace allfold::detail
