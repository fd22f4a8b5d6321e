#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"

/// Comparing and averaging checkpoints of any format. Paths are as for Reader::open, and values are streamed.
namespace tensorkeep {

struct DiffOptions {
  IoOptions io{};

  /// Two numbers agree if |a − b| ≤ atol + rtol × |b|. A NaN agrees with a NaN, and an infinity with itself.
  double atol = 0;
  double rtol = 0;

  /// Let tensors of different dtypes agree if their values do.
  bool ignore_dtypes = false;

  /// Which tensors to compare, as in ListOptions.
  std::vector<std::string> include{};
  std::vector<std::string> exclude{};
};

/// How the values of two tensors of one shape compare.
struct ValueDifference {
  /// How many elements do not agree.
  std::uint64_t differing = 0;
  /// The largest |a − b| and |a − b| / |b|, whatever the tolerances. They are infinite where only one side is NaN, and
  /// zero for strings.
  double largest = 0;
  double largest_relative = 0;
  /// The row-major position of the first element with the largest difference, or of the first string that differs.
  std::int64_t position = 0;
};

/// A tensor on which two checkpoints disagree.
struct TensorDifference {
  /// Null on the side that lacks it. They belong to the readers in the Diff.
  const TensorInfo* a = nullptr;
  const TensorInfo* b = nullptr;
  /// Nothing unless the shapes are equal, and both hold numbers or both strings.
  std::optional<ValueDifference> values{};
  /// In `a`, or else in `b`.
  std::string readable_name{};
  /// Empty unless the tensor is only in `b`, under a key that `a` uses for another which differs too.
  std::string distinct_name{};

  /// Its key in `a`, or else in `b`. No two differences have the same name.
  const std::string& name() const { return distinct_name.empty() ? (a != nullptr ? a : b)->name : distinct_name; }
};

struct Diff {
  Reader a;
  Reader b;
  /// Sorted by name. None if the checkpoints agree.
  std::vector<TensorDifference> differences{};
  /// How many tensors agree.
  std::uint64_t agreeing = 0;
  /// The largest |a − b| in any tensor, those that agree included.
  double largest = 0;
  /// How many tensors of training state and bookkeeping were not compared, since the other side is a kind of file that
  /// has left them out.
  std::uint64_t skipped = 0;
};

/// Tensors are paired by identity, whatever their keys. Throws MismatchError if that is in doubt, what a Reader does,
/// and InvalidArgumentError for a tolerance below zero or filters that leave no tensor.
Diff diff(std::string_view a, std::string_view b, const DiffOptions& options = {});

struct AverageOptions {
  IoOptions io{};

  /// If not 0, the one source is a training folder, and its last so many checkpoints are the inputs.
  int last = 0;

  /// Which tensors to write, as in ListOptions.
  std::vector<std::string> include{};
  std::vector<std::string> exclude{};

  /// Replace a checkpoint at the destination. A source is never replaced.
  bool force = false;

  /// As in WriteOptions.
  bool durable = true;
};

struct Average {
  /// The path that opens what was written.
  std::string path{};
  /// The checkpoints that went into it, in order.
  std::vector<std::string> sources{};
  /// How many tensors are means, and how many were taken from the last source.
  std::uint64_t averaged = 0;
  std::uint64_t copied = 0;
};

/// Writes the mean of `sources` to `destination`: a V2 prefix, unless it ends in .safetensors or .npz. Floating and
/// complex values are summed in float64 and rounded once to their own dtype. All others, and counters, come from the
/// last source. Tensors are paired as by `diff`.
///
/// Throws, before writing, MismatchError unless the sources agree in their tensors, dtypes and shapes, and IoError with
/// EEXIST if something is in the way.
Average average(const std::vector<std::string>& sources, std::string_view destination,
                const AverageOptions& options = {});

}  // namespace tensorkeep
