// Building messages, and reading names as people type them.
#pragma once

#include <allfold/error.h>

#include <algorithm>
#include <array>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace allfold::detail {

/// Joins the parts into a string, in the classic locale. The program's locale might write
/// 4026531840 as "4,026,531,840", and ranks compare such strings.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);  // Otherwise a failed allocation would silently truncate.
  (text << ... << parts);
  return text.str();
}

/// Throws ErrorCode::invalidArgument, with the parts as its message. It is out of line and cold, so
/// that a check costs its caller only a branch.
template <typename... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param): references would force values to memory.
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Parts... parts) try {
  throw Error(ErrorCode::invalidArgument, concat(parts...));
} catch (const std::bad_alloc&) {
  throw currentError();
}

/// An error's message without the library's prefix, to quote inside another.
ALLFOLD_API std::string_view reasonOf(const std::exception& error);

ALLFOLD_API std::string_view trimmed(std::string_view text);

/// An environment variable's trimmed value. A blank one counts as unset.
ALLFOLD_API std::optional<std::string_view> variable(const char* name);

/// Returns `text` in lower case, without spaces, hyphens or underscores.
std::string normalize(std::string_view text);

struct Quantity {
  double number;     // NaN if the text does not start with one.
  std::string unit;  // The rest, normalized.
};
Quantity splitQuantity(std::string_view text);

/// A value's first entry in a table is its name; later ones are aliases.
template <typename T>
struct Named {
  std::string_view name;
  T value;
};

template <typename T, size_t N>
std::string_view nameIn(const std::array<Named<T>, N>& table, T value) noexcept {
  for (const Named<T>& entry : table) {
    if (entry.value == value) {
      return entry.name;
    }
  }
  return "invalid";
}

template <typename T, size_t N>
std::optional<T> valueIn(const std::array<Named<T>, N>& table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Named<T>::name);
  return found != table.end() ? std::optional(found->value) : std::nullopt;
}

template <typename T, size_t N>
T parseName(const std::array<Named<T>, N>& table, std::string_view text, std::string_view what) {
  const std::string key = normalize(text);
  std::string known;
  for (const Named<T>& entry : table) {
    if (normalize(entry.name) == key) {
      return entry.value;
    }
    if (nameIn(table, entry.value) == entry.name) {
      known.append(known.empty() ? "" : ", ").append(entry.name);
    }
  }
  refuse(what, " is '", text, "'; it must be one of: ", known);
}

}  // namespace allfold::detail
