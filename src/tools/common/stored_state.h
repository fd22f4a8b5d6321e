#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/reader.h"
#include "tools/common/object_kinds.h"

/// What the tools learn from the JSON in which tensorkeep stores all of a `state_dict` but its tensors. Each function
/// is given the key of that JSON. One that is damaged tells nothing here, and fails whatever reads it for its own sake.
namespace tensorkeep {

/// The kind of object that has a state of this form.
std::optional<ObjectKind> kind_of_stored_state(const Reader& reader, const std::string& key);

/// For a PyTorch optimizer, the path of the parameter at each position, or "" for one that was not saved. There are
/// none if the save did not record them.
std::vector<std::string> parameters_of_stored_state(const Reader& reader, const std::string& key);

/// Whether two optimizers have the same settings and plain values, in whatever order they list their parameters.
bool are_alike_optimizers(const Reader& a, const std::string& key_in_a, const Reader& b, const std::string& key_in_b);

}  // namespace tensorkeep
