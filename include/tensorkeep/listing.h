#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"

namespace tensorkeep {

struct ListOptions {
  IoOptions io{};

  /// Regular expressions (RE2) that match whole names. A tensor is listed if it matches any of `include`, or there is
  /// none, and none of `exclude`.
  std::vector<std::string> include{};
  std::vector<std::string> exclude{};

  /// Tell weights from optimizer state and moving averages.
  bool roles = false;

  /// Each of these reads the listed tensors.
  bool statistics = false;
  bool sha256 = false;
};

/// A summary of a tensor's values, computed in float64. Complex numbers count by their magnitude.
struct Statistics {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  std::uint64_t zeros = 0;
  /// Of the finite values; NaN if there are none. The deviation is that of the population.
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  double deviation = 0;
};

struct Total {
  /// "weights", "optimizer", "moving averages" or "other"; empty for the total of all.
  std::string_view role{};
  std::uint64_t tensors = 0;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
};

struct Listing {
  Reader checkpoint;
  /// Sorted by name. They belong to `checkpoint`.
  std::vector<const TensorInfo*> tensors{};
  Total total{};

  /// These four are empty unless they were asked for. The first three have one item for each of `tensors`.
  std::vector<std::string_view> roles{};
  /// Nothing for strings and variants.
  std::vector<std::optional<Statistics>> statistics{};
  /// In hexadecimal, of the row-major values: numbers as little-endian bytes, and each string as its length in 8 such
  /// bytes and then itself. Empty for a variant.
  std::vector<std::string> sha256{};
  /// One for each role that occurs.
  std::vector<Total> by_role{};

  /// One for each of `tensors`, such as "dense/kernel". Empty if the checkpoint has no names but its keys.
  std::vector<std::string> readable_names{};
};

/// Describes the tensors of the checkpoint at `path`, which is as for Reader::open. Values are streamed, so a tensor
/// may be larger than memory. Throws what a Reader does, and InvalidArgumentError for a malformed expression.
Listing list_tensors(std::string_view path, const ListOptions& options = {});

}  // namespace tensorkeep
