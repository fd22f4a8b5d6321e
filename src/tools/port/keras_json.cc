#include "tools/port/keras_json.h"

#include <fmt/core.h>

#include "checkpoint/open_checkpoint.h"
#include "codec/saved_model.h"
#include "core/errors.h"
#include "platform/fork.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tools/common/python_json.h"
#include "tools/graph/saved_model_check.h"

namespace tensorkeep::port {
namespace {

constexpr std::uint64_t kLargestKerasMetadata = std::uint64_t{1} << 30U;
constexpr std::int64_t kLargestSetting = std::int64_t{1} << 24U;

const nlohmann::json& null_json() {
  return process_wide([] { return nlohmann::json(); });
}

std::string stored_keras_json(const Reader& reader, const IoOptions& io) {
  if (const Annotations* annotations = OpenCheckpoint::of(reader).source().annotations();
      annotations != nullptr && !annotations->model_config.empty()) {
    return annotations->model_config;
  }
  const std::optional<std::string> folder = saved_model_around(reader);
  if (!folder) {
    return "";
  }
  std::string path = join_path(*folder, "keras_metadata.pb");
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  if (!is_file(*storage, path)) {
    return "";
  }
  const std::string metadata = read_file(*storage, path, kLargestKerasMetadata);
  return with_context([&] { return path; }, [&] { return format::find_keras_description(metadata); });
}

/// Keras wraps some lists in an object, to tell that they were tuples.
void unwrap_tuples(nlohmann::json& value) {
  if (setting_of(value, "class_name") == "__tuple__") {
    nlohmann::json items = value.contains("items") ? value["items"] : value.at("config").at("value");
    value = std::move(items);
  }
  if (value.is_structured()) {
    for (nlohmann::json& member : value) {
      unwrap_tuples(member);
    }
  }
}

/// Whether it is the name of a layer, the number of a call and that of an output.
bool is_history(const nlohmann::json& list) {
  return list.is_array() && list.size() >= 3 && list[0].is_string() && list[1].is_number_unsigned();
}

bool names_mask(const std::string& keyword) { return keyword.find("mask") != std::string::npos; }

void collect_references(const nlohmann::json& value, const std::string& keyword, std::vector<TensorReference>& found) {
  if (names_mask(keyword) && !found.empty()) {
    return;
  }
  const nlohmann::json& config = setting_of(value, "config");
  const nlohmann::json& history = value.is_array() ? value : setting_of(config, "keras_history");
  if (is_history(history)) {
    found.push_back({history[0], history[1], history[2], keyword, setting_of(config, "shape")});
    if (history.size() > 3) {
      collect_references(history[3], keyword, found);
    }
  } else if (value.is_structured()) {
    for (const auto& member : value.items()) {
      const bool is_keyword = value.is_object() && member.key() != "args" && member.key() != "kwargs";
      collect_references(member.value(), is_keyword ? member.key() : keyword, found);
    }
  }
}

}  // namespace

std::optional<nlohmann::json> read_keras_json(const Reader& reader, const IoOptions& io) {
  const std::string text = stored_keras_json(reader, io);
  if (text.empty()) {
    return std::nullopt;
  }
  std::optional<nlohmann::json> model = parse_python_json(text);
  if (!model) {
    throw CorruptError(fmt::format("{}: the model's config is not JSON", reader.path()));
  }
  unwrap_tuples(*model);
  return sublayers_of(*model) != nullptr ? std::move(model) : std::nullopt;
}

const nlohmann::json* sublayers_of(const nlohmann::json& entry) {
  const nlohmann::json& config = setting_of(entry, "config");
  // Before Keras 2.2.3, the config of a Sequential model was the list of its layers.
  const nlohmann::json& layers = config.is_array() ? config : setting_of(config, "layers");
  const bool is_model = setting_of(entry, "class_name") == "Sequential" || config.contains("output_layers");
  return is_model && layers.is_array() ? &layers : nullptr;
}

std::string layer_name_of(const nlohmann::json& entry) {
  const nlohmann::json& name = entry.contains("name") ? entry["name"] : setting_of(setting_of(entry, "config"), "name");
  return name.is_string() ? name.get<std::string>() : "";
}

Shape numbers_of(const nlohmann::json& setting, std::size_t count, std::int64_t fallback) {
  Shape numbers;
  for (std::size_t index = 0; index < count; ++index) {
    const nlohmann::json& one = setting.is_array() && setting.size() == count ? setting[index] : setting;
    if (!one.is_null() && (!one.is_number() || std::abs(one.get<double>()) > kLargestSetting)) {
      throw CorruptError(
          fmt::format("{} is not {} of a sensible size", setting.dump(), count == 1 ? "a number" : "numbers"));
    }
    numbers.push_back(one.is_null() ? fallback : one.get<std::int64_t>());
  }
  return numbers;
}

const nlohmann::json& setting_of(const nlohmann::json& object, const std::string& name) {
  return object.contains(name) ? object[name] : null_json();
}

std::vector<TensorReference> references_in(const nlohmann::json& node) {
  std::vector<TensorReference> found;
  collect_references(node, "", found);
  return found;
}

nlohmann::json constants_in(nlohmann::json node) {
  if (is_history(setting_of(setting_of(node, "config"), "keras_history"))) {
    return nullptr;
  }
  if (is_history(node)) {
    return node.size() > 3 ? constants_in(std::move(node[3])) : nullptr;
  }
  for (auto member = node.begin(); node.is_structured() && member != node.end(); ++member) {
    if (!node.is_object() || !names_mask(member.key())) {
      *member = constants_in(std::move(*member));
    }
  }
  return node;
}

const nlohmann::json& keywords_in(const nlohmann::json& node) {
  if (is_history(node)) {
    return node.size() > 3 ? node[3] : null_json();
  }
  return node.is_array() && !node.empty() ? keywords_in(node[0]) : null_json();
}

}  // namespace tensorkeep::port
