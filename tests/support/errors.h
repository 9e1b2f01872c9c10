#pragma once

#include <allfold/error.h>

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>
#include <utility>

namespace allfold::test {

/// Whether `action` throws an Error with `code` whose message has all of `words`.
template <typename Action>
testing::AssertionResult fails(ErrorCode code, std::initializer_list<std::string_view> words,
                               Action&& action) {
  try {
    std::forward<Action>(action)();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    bool matches = error.code() == code;
    for (const std::string_view word : words) {
      matches = matches && message.find(word) != std::string_view::npos;
    }
    return testing::AssertionResult(matches)
           << "code " << static_cast<int>(error.code()) << ": " << message;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

template <typename Action>
testing::AssertionResult refuses(std::initializer_list<std::string_view> words, Action&& action) {
  return fails(ErrorCode::invalidArgument, words, std::forward<Action>(action));
}

}  // namespace allfold::test
