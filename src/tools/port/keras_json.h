#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/reader.h"

/// The JSON in which Keras 2 and Keras 3 describe a model. Functions here throw nlohmann's exceptions for JSON that has
/// another form.
namespace tensorkeep::port {

/// The entry of the whole model, from an `.h5` or `.keras` file or from beside the variables of a SavedModel of
/// Keras 2. Nothing unless it is a functional or a Sequential model, since only those say how data flows.
std::optional<nlohmann::json> read_keras_json(const Reader& reader, const IoOptions& io);

/// The entries of the layers of a model; null for the entry of any other layer.
const nlohmann::json* sublayers_of(const nlohmann::json& entry);

std::string layer_name_of(const nlohmann::json& entry);

/// A setting that is one whole number or a list of them, as `count` numbers. `fallback` stands for an absent or null
/// one. Throws CorruptError if the list has another length, or a number is absurdly large.
Shape numbers_of(const nlohmann::json& setting, std::size_t count, std::int64_t fallback);

/// Null if `object` lacks it.
const nlohmann::json& setting_of(const nlohmann::json& object, const std::string& name);

/// One output of one call of a layer.
struct TensorReference {
  std::string layer;
  std::size_t call = 0;
  std::size_t output = 0;
  /// The name of the argument that it is passed as, or its key among a model's inputs or outputs; or "".
  std::string keyword{};
  /// Keras 3 records it. Null for a size that may vary.
  nlohmann::json shape{};
};

/// The tensors that one call takes, or that a model lists as its inputs or outputs, in order and without masks.
std::vector<TensorReference> references_in(const nlohmann::json& node);

/// The arguments of one call with null for each of those tensors, which leaves its constants and its masks.
nlohmann::json constants_in(nlohmann::json node);

/// The arguments that Keras 2 lists after the first tensor of a call; null if there are none.
const nlohmann::json& keywords_in(const nlohmann::json& node);

}  // namespace tensorkeep::port
