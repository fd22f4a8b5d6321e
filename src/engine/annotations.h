#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace tensorkeep {

/// What a file knows about its tensors beyond their keys. It stands in for the object graph in formats that have none.
/// Tensors are given by their position in the catalogue.
struct Annotations {
  enum class Purpose { kWeights, kOptimizer, kMovingAverage, kOther };

  struct Label {
    /// The name that the tensor has when the same model is saved as a checkpoint. No two tensors share one.
    std::string readable;
    Purpose purpose = Purpose::kWeights;
    /// For a moving average, the weight that it follows, if the file tells.
    std::optional<std::size_t> average_of{};
  };

  /// An object that holds weights of its own: a Keras layer or a PyTorch module.
  struct Layer {
    /// What the readable names of its tensors start with, such as "encoder/dense" or "encoder.0".
    std::string name;
    /// Such as "Dense", or "dense" where the file has only that spelling. Empty if it has neither.
    std::string class_name{};
    /// In the order in which the layer stores them.
    std::vector<std::size_t> tensors{};
    /// The names of the layers of a Keras model that hold it, from the outermost for as far as the file tells.
    /// Those whose config has no name go by their class, as "/Block", "/Block_1" and so on within each model.
    std::vector<std::string> holders{};
  };

  /// One for each tensor, or none if the keys are all that the file has.
  std::vector<Label> labels{};

  /// In the model's order if `layers_are_ordered`. Keras saves the attributes of a custom layer by name instead.
  std::vector<Layer> layers{};
  bool layers_are_ordered = false;

  /// The JSON that describes a Keras model, or nothing if the file has weights alone.
  std::string model_config{};

  /// What whoever opens the file should be told, such as which objects were skipped. None names the file.
  std::vector<std::string> warnings{};
};

}  // namespace tensorkeep
