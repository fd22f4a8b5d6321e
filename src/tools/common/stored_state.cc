#include "tools/common/stored_state.h"

#include <algorithm>

#include "tools/common/python_json.h"

namespace tensorkeep {
namespace {

using StateJson = nlohmann::json;

/// Null unless there is such JSON. Its "state" is a tree in which a mapping is `{TYPE: [[KEY, VALUE]...]}`, a tuple is
/// `{"tuple": [...]}` and a tensor is `{"tensor": NUMBER}`.
StateJson read_stored_state(const Reader& reader, const std::string& key) {
  constexpr std::uint64_t kLargestState = std::uint64_t{16} << 20U;
  const TensorInfo* stored = reader.find(key);
  if (stored == nullptr || stored->dtype != DType::kString || !stored->shape.empty() || stored->bytes > kLargestState) {
    return nullptr;
  }
  try {
    StateJson layout = parse_python_json(reader.read(key).values<std::string>()[0], true).value_or(nullptr);
    const bool has_state = layout.contains("state") && layout["state"].is_object() && layout["state"].size() == 1;
    return has_state ? std::move(layout) : nullptr;
  } catch (const CorruptError&) {
    return nullptr;
  } catch (const NotFoundError&) {
    return nullptr;
  }
}

/// What a stored mapping has under `key`, or null.
const StateJson* item_of(const StateJson& mapping, const std::string& key) {
  if (!mapping.is_object() || mapping.empty()) {
    return nullptr;
  }
  const auto found = std::ranges::find_if(
      mapping.front(), [&](const StateJson& item) { return item.is_array() && item.size() == 2 && item[0] == key; });
  return found == mapping.front().end() ? nullptr : &(*found)[1];
}

/// The state of a Mersenne Twister is a tuple of 5 in NumPy and of 3 in Python.
bool is_twister_state(const StateJson& state) {
  constexpr std::size_t kTwisterWords = 625;
  if (!state.contains("tuple") || !state["tuple"].is_array() || state["tuple"].size() < 3) {
    return false;
  }
  const StateJson& parts = state["tuple"];
  return parts[0] == "MT19937" || (parts[1].contains("tuple") && parts[1]["tuple"].size() == kTwisterWords);
}

/// An optimizer's groups, and then what it keeps for each parameter, sorted and without the numbers of the tensors.
std::vector<std::string> essence_of_optimizer(const StateJson& layout) {
  const StateJson* groups = layout.is_null() ? nullptr : item_of(layout["state"], "param_groups");
  const StateJson* states = groups == nullptr ? nullptr : item_of(layout["state"], "state");
  if (states == nullptr || !states->is_object() || states->empty() || layout["state"].front().size() != 2) {
    return {};
  }
  std::vector<std::string> essence = {groups->dump()};
  for (const StateJson& entry : states->front()) {
    const bool is_mapping = entry.is_array() && entry.size() == 2 && entry[1].is_object() && !entry[1].empty();
    std::string& text = essence.emplace_back(is_mapping ? "" : entry.dump());
    for (const StateJson& item : is_mapping ? entry[1].front() : StateJson()) {
      const bool is_tensor = item.is_array() && item.size() == 2 && item[1].contains("tensor");
      text += (is_tensor ? item[0] : item).dump();
    }
  }
  std::sort(essence.begin() + 1, essence.end());
  return essence;
}

}  // namespace

std::optional<ObjectKind> kind_of_stored_state(const Reader& reader, const std::string& key) {
  const StateJson layout = read_stored_state(reader, key);
  if (layout.is_null()) {
    return std::nullopt;
  }
  const StateJson& state = layout["state"];
  const auto has = [&](const std::string& name) { return item_of(state, name) != nullptr; };
  if (has("param_groups") || has("last_epoch") || has("_last_lr") || has("_schedulers") || has("_growth_tracker")) {
    return ObjectKind::kOptimizer;
  }
  // The state of PyTorch's generator is just a tensor of bytes.
  const bool is_bytes = state.contains("tensor") && layout.dump().find(R"("torch":"uint8")") != std::string::npos;
  return has("bit_generator") || is_twister_state(state) || is_bytes ? std::optional(ObjectKind::kGenerator)
                                                                     : std::nullopt;
}

std::vector<std::string> parameters_of_stored_state(const Reader& reader, const std::string& key) {
  const StateJson layout = read_stored_state(reader, key);
  std::vector<std::string> paths;
  for (const StateJson& path : layout.contains("parameters") ? layout["parameters"] : StateJson()) {
    paths.push_back(path.is_string() ? path.get<std::string>() : "");
  }
  return paths;
}

bool are_alike_optimizers(const Reader& a, const std::string& key_in_a, const Reader& b, const std::string& key_in_b) {
  const std::vector<std::string> essence = essence_of_optimizer(read_stored_state(a, key_in_a));
  return !essence.empty() && essence == essence_of_optimizer(read_stored_state(b, key_in_b));
}

}  // namespace tensorkeep
