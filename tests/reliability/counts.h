#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <utility>

namespace tensorkeep::test {

/// Prints how much a test tried, which is where the figures in docs/reliability.md come from.
template <typename... Values>
void print_counts(fmt::format_string<Values...> text, Values&&... values) {
  fmt::print("[  COUNTS  ] {}\n", fmt::format(text, std::forward<Values>(values)...));
  std::fflush(stdout);
}

}  // namespace tensorkeep::test
