#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"
#include "tensorkeep/repair.h"

/// A SavedModel is a graph that reads its values from the checkpoint `variables/variables` beside it. The graph names
/// every key, those of an optimizer too, and TensorFlow cannot load it unless all are there.
namespace tensorkeep {

constexpr std::string_view kSavedModelGraph = "saved_model.pb";
constexpr std::string_view kSavedModelVariables = "variables/variables";

/// The folder of the SavedModel whose variables have this prefix, if there is one. The variables need not exist.
std::optional<std::string> saved_model_around(Storage& storage, const std::string& prefix);
std::optional<std::string> saved_model_around(const Reader& reader);

/// A tensor that the graph would fail on.
struct Misfit {
  std::string key;
  /// A clause that names it, such as "'w' is missing".
  std::string description;
};

/// The tensors that the graph in `folder` needs and `find` does not supply in their dtype and shape, sorted by key.
/// Throws CorruptError if the graph cannot be parsed.
std::vector<Misfit> find_misfits(Storage& storage, const std::string& folder,
                                 const std::function<std::optional<TensorInfo>(const std::string& key)>& find);

/// For `verify`: nothing unless `reader` holds the variables of a SavedModel that cannot be loaded.
std::optional<Problem> check_saved_model(const Reader& reader);

}  // namespace tensorkeep
