#include "core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>

#include "core/static_regex.h"

namespace tensorkeep {
namespace {

bool is_plain_ascii(char c) { return c >= ' ' && c <= '~'; }

/// How much two names have in common, from 0 to 1: the share of their letter pairs that occur in both.
class Resemblance {
 public:
  explicit Resemblance(std::string_view name) : pairs_(name.size() + 1) {
    for_each_pair(name, [&](std::size_t pair) { ++counts_[pair]; });
  }

  double to(std::string_view other) {
    taken_.clear();
    for_each_pair(other, [&](std::size_t pair) {
      if (counts_[pair] > 0) {
        --counts_[pair];
        taken_.push_back(pair);
      }
    });
    for (const std::size_t pair : taken_) {
      ++counts_[pair];
    }
    return 2.0 * static_cast<double>(taken_.size()) / static_cast<double>(pairs_ + other.size() + 1);
  }

 private:
  /// The two ends of the text count as letters, so that short names have pairs too.
  template <typename Visit>
  static void for_each_pair(std::string_view text, const Visit& visit) {
    std::size_t previous = 0;
    for (const char c : text) {
      const auto letter = static_cast<std::size_t>(std::tolower(static_cast<unsigned char>(c)));
      visit(previous << 8U | letter);
      previous = letter;
    }
    visit(previous << 8U);
  }

  std::size_t pairs_;
  std::vector<std::uint32_t> counts_ = std::vector<std::uint32_t>(std::size_t{1} << 16U);
  std::vector<std::size_t> taken_;
};

}  // namespace

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, is_plain_ascii)) {
    return std::string(text);
  }
  // Besides controls: surrogates, line separators, and the marks that reorder the text around them.
  static constinit StaticRegex shown(R"([^\x00-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}\x{d800}-\x{dfff}]+)");
  std::string result;
  for (re2::StringPiece rest(text.data(), text.size()); !rest.empty();) {
    const char* start = rest.data();
    if (RE2::Consume(&rest, *shown)) {
      result.append(start, rest.data());
    } else {
      fmt::format_to(std::back_inserter(result), "\\x{:02x}", static_cast<unsigned char>(*start));
      rest.remove_prefix(1);
    }
  }
  return result;
}

std::string quote(std::string_view name) {
  constexpr std::size_t kLongest = 300;
  return fmt::format("'{}{}'", printable(name.substr(0, kLongest)), name.size() > kLongest ? "..." : "");
}

std::string without_credentials(std::string_view text) {
  std::string result(text);
  if (result.find("://") != std::string::npos) {
    static constinit StaticRegex user_information(R"(://[^/\s]*@)");
    // A query has a '=', which tells it from the question marks of a shard pattern.
    static constinit StaticRegex query(R"((://[^\s?]*(?:\?{5}-[^\s?]*)?)\?[^\s=?]*=\S*[^\s:;,'")])");
    RE2::GlobalReplace(&result, *user_information, "://");
    RE2::GlobalReplace(&result, *query, R"(\1)");
  }
  return result;
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

std::string_view without_number(std::string_view name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  return last != std::string_view::npos && last + 1 < name.size() && name[last] == '_' ? name.substr(0, last) : name;
}

void append_utf8(std::string& text, std::uint32_t code_point) {
  const unsigned tail = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>((tail == 0 ? 0 : 0xFF80U >> tail) | code_point >> (6 * tail));
  for (unsigned left = tail; left-- > 0;) {
    text += static_cast<char>(0x80U | (code_point >> (6 * left) & 0x3FU));
  }
}

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string slice_text(const Slice& slice) {
  std::vector<std::string> axes;
  for (const Extent& extent : slice) {
    // Unsigned, because the extent may be the very thing that an error is about.
    const auto end = static_cast<std::int64_t>(static_cast<std::uint64_t>(extent.start) + extent.length);
    axes.push_back(extent == Extent{} ? ":" : fmt::format("{}:{}", extent.start, end));
  }
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) {
    amount /= 1024;
  }
  return fmt::format("{:.{}f} {}", amount, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string listed_briefly(std::string_view lead, std::span<const std::string> items) {
  constexpr std::size_t kMostListed = 20;
  std::string text(lead);
  for (std::size_t index = 0; index < std::min(items.size(), kMostListed); ++index) {
    text.append(index == 0 ? " " : ", ").append(items[index]);
  }
  return items.size() > kMostListed ? fmt::format("{} and {} more", text, items.size() - kMostListed) : text;
}

std::string suggest_names(std::string_view name, const std::vector<std::string_view>& candidates) {
  constexpr double kNearEnough = 0.5;
  constexpr std::size_t kMostSuggested = 3;
  Resemblance resemblance(name);
  std::vector<std::pair<double, std::string_view>> near;
  for (const std::string_view candidate : candidates) {
    // A name that only lacks its scope, or the tail of an object checkpoint's key, is near however long the rest is.
    const bool is_part = name.size() >= 3 && (candidate.starts_with(name) || candidate.ends_with(name));
    const double score = resemblance.to(candidate) + (is_part ? kNearEnough : 0);
    if (score >= kNearEnough) {
      near.emplace_back(-score, candidate);
    }
  }
  const auto suggested = near.begin() + static_cast<std::ptrdiff_t>(std::min(near.size(), kMostSuggested));
  std::partial_sort(near.begin(), suggested, near.end());
  std::vector<std::string> names;
  std::transform(near.begin(), suggested, std::back_inserter(names), [](const auto& one) { return quote(one.second); });
  return names.empty() ? "" : fmt::format("; did you mean {}?", fmt::join(names, " or "));
}

}  // namespace tensorkeep
