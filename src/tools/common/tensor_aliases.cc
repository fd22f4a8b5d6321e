#include "tools/common/tensor_aliases.h"

#include <algorithm>

namespace tensorkeep {

TensorAliases::TensorAliases(const Reader& reader) : tensors_(reader.tensors()) {
  try {
    if (const std::optional<train::ObjectGraph> graph = train::read_object_graph(reader)) {
      places_ = find_object_places(reader, *graph);
    }
  } catch (const Error&) {
    // Whoever reads the graph for its own sake meets this error again.
  }
}

std::optional<std::string> TensorAliases::exported_name(const TensorInfo& tensor) const {
  const ObjectPlace* place = place_of(tensor);
  if (tensor.name == train::kObjectGraphKey || (place != nullptr && place->is_configuration())) {
    return std::nullopt;
  }
  return place != nullptr ? place->readable : tensor.name;
}

bool TensorAliases::is_kept(const NameFilter& filter, const TensorInfo& tensor) const {
  const ObjectPlace* place = place_of(tensor);
  return place == nullptr ? filter.keeps(tensor.name) : filter.keeps({tensor.name, place->readable, place->path()});
}

const TensorInfo* TensorAliases::find(std::string_view alias) const {
  const auto found = std::ranges::find_if(places_, [&](const std::optional<ObjectPlace>& place) {
    return place && (place->readable == alias || place->path() == alias);
  });
  return found == places_.end() ? nullptr : &tensors_[found - places_.begin()];
}

const ObjectPlace* TensorAliases::place_of(const TensorInfo& tensor) const {
  if (places_.empty()) {
    return nullptr;
  }
  const std::optional<ObjectPlace>& place = places_[&tensor - tensors_.data()];
  return place ? &*place : nullptr;
}

}  // namespace tensorkeep
