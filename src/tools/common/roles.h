#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"
#include "tools/common/name_filter.h"

/// What each tensor of a checkpoint is for. Structure decides before spelling does, and in doubt a tensor is a weight.
namespace tensorkeep {

enum class Role {
  /// What the model needs in order to run, the statistics of batch normalisation included.
  kWeights,
  /// What only training needs: the state of optimizers, schedules, random generators, metrics and input iterators.
  kOptimizer,
  /// A running average of a weight.
  kMovingAverage,
  /// Bookkeeping: step counters, what describes the objects, and second copies of weights.
  kOther,
};

/// "weights", "optimizer", "moving averages" or "other".
std::string_view role_name(Role role);

/// What one tensor is for. Tensors are given by their position in Reader::tensors.
struct Purpose {
  Role role = Role::kWeights;
  /// Whether it goes when the optimizer is stripped. An average does if an optimizer keeps it.
  bool is_training_state = false;
  /// Whether it counts something or seeds something, so that rounding or averaging it would make nonsense.
  bool is_counter = false;
  /// Whether it describes objects instead of holding their values, as the object graph does.
  bool is_structure = false;
  /// Whether it repeats another tensor.
  bool is_copy = false;
  /// Whether it is taken for a weight although its name is like that of optimizer state.
  bool is_suspect = false;
  /// The weight that it is a slot, an average or a copy of, where that is known.
  std::optional<std::size_t> weight{};
};

/// One for each tensor, by the naming conventions of TensorFlow, Keras and Mesh TensorFlow.
std::vector<Purpose> find_purposes_by_name(const Reader& reader);

/// What a name tells about a tensor whose role is settled otherwise: whether it is a counter, or suspect.
class NameHints {
 public:
  NameHints();

  void refine(Purpose& purpose, const TensorInfo& tensor, std::string_view name) const;

 private:
  NamePattern step_;
  NamePattern counter_;
  NamePattern suspect_;
};

/// For the name of a moving average whose weight is not stored, what that weight would be called. Nothing if it is the
/// average of something that is no variable.
std::optional<std::string> name_of_absent_weight(std::string_view average);

/// `name` without the numbers that frameworks append to make a step unique: "dense_3/kernel" gives "dense/kernel".
std::string without_numbering(std::string_view name);

}  // namespace tensorkeep
