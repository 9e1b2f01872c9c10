#include "base/text.h"

#include <charconv>
#include <cstdlib>
#include <limits>
#include <memory>

namespace allfold::detail {

std::string_view reasonOf(const std::exception& error) {
  constexpr std::string_view kPrefix = "allfold: ";
  const std::string_view message = error.what();
  return message.starts_with(kPrefix) ? message.substr(kPrefix.size()) : message;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::optional<std::string_view> variable(const char* name) {
  const char* value = std::getenv(name);
  const std::string_view text = trimmed(value != nullptr ? value : "");
  return text.empty() ? std::nullopt : std::optional(text);
}

Quantity splitQuantity(std::string_view text) {
  double number = std::numeric_limits<double>::quiet_NaN();
  const char* end = std::to_address(text.end());
  const char* rest = std::from_chars(std::to_address(text.begin()), end, number).ptr;
  return {number, normalize({rest, end})};
}

std::string normalize(std::string_view text) {
  std::string key;
  for (const char letter : text) {
    if (!std::isspace(letter, std::locale::classic()) && letter != '-' && letter != '_') {
      // Not std::tolower, which maps 'I' elsewhere in a Turkish locale.
      key += static_cast<char>(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
  }
  return key;
}

}  // namespace allfold::detail
