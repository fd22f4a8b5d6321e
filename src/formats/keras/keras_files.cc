#include "formats/keras/keras_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "codec/json_walk.h"
#include "core/text.h"
#include "formats/common/array_source.h"
#include "formats/common/format_limits.h"
#include "formats/common/shard_index.h"
#include "formats/keras/keras_labels.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::keras {
namespace {

constexpr std::string_view kWeightsName = "model.weights.h5";
constexpr std::string_view kConfigName = "config.json";
constexpr std::string_view kMetadataName = "metadata.json";

/// Gathers the HDF5 files of one model, and what describes it.
class ModelFiles {
 public:
  explicit ModelFiles(MemberStorage& members) : members_(members) {}

  void add_weights(std::uint32_t member, bool takes_remains = false) {
    hdf5::Tree tree = parse_member(
        members_, member, [&](const ReadableFile& file) { return hdf5::read_tree(file, member, takes_remains); });
    if (tree.missing_bytes > 0) {
      parsed_.flaws.push_back(cut_short(members_.member(member), tree.missing_bytes));
    }
    if (config_.empty()) {
      config_ = tree.objects[0].text("model_config");
    }
    std::ranges::move(tree.objects, std::back_inserter(objects_));
    std::ranges::move(tree.warnings, std::back_inserter(parsed_.warnings));
  }

  /// A shard that is missing or damaged costs only its own groups, which are listed in place of their tensors.
  void add_shard(const std::string& path, const std::vector<std::string>& groups) {
    const std::size_t first = objects_.size();
    std::exception_ptr defect = defect_of_shard(members_, path, [&] { add_weights(members_.add_file(path)); });
    std::set<std::string, std::less<>> found;
    for (const hdf5::Object& object : std::span(objects_).subspan(first)) {
      found.insert("/" + (object.array ? folder_of(object.path) : ""));
    }
    for (const std::string& group : groups) {
      if (!found.contains(group)) {
        const std::string name = group.substr(group.starts_with('/') ? 1 : 0);
        objects_.push_back(
            {name, {}, StoredArray{.info = {name, DType{}}, .defect = defect ? defect : absent_from_shard(path)}});
      }
    }
  }

  /// Without them the weights can still be read, though under poorer names.
  void add_description(std::uint32_t config, std::optional<std::uint32_t> metadata) {
    try {
      config_ = members_.read_whole(config, limits::kJsonBytes);
      format::walk_json(
          metadata ? members_.read_whole(*metadata, limits::kJsonBytes) : "{}", [&](const format::JsonValue& value) {
            is_keras_2_ |= value.path.size() == 1 && value.path[0] == "keras_version" && value.text.starts_with("2.");
          });
    } catch (const CorruptError& error) {
      parsed_.flaws.push_back({Problem::Kind::kDamaged, folder_of(members_.member(config).path),
                               fmt::format("the model's description is damaged ({})", error.what()), "copy it again"});
    }
  }

  ParsedFile finish() && {
    std::optional<ObjectConfig> model;
    try {
      model = config_.empty() ? std::nullopt : std::optional(parse_config(config_));
    } catch (const CorruptError& error) {
      parsed_.warnings.push_back(fmt::format("the model's config is not used for names, since {}", error.what()));
    }
    const ObjectConfig* config = model ? &*model : nullptr;
    std::optional<Annotations> annotations = label_listed_weights(objects_, config);
    if (!annotations) {
      annotations = label_numbered_weights(objects_, config, is_keras_2_);
    }
    for (hdf5::Object& object : objects_) {
      // Keras writes no other opaque type, and does not always say what it is.
      if (object.array && object.is_opaque && !annotations && object.text("dtype") != "bfloat16") {
        object.array->info.dtype = DType{};
        object.array->defect = std::make_exception_ptr(
            UnsupportedError("its elements are opaque pairs of bytes, and the file does not say what they mean"));
      }
      if (object.array) {
        parsed_.arrays.push_back(std::move(*object.array));
      }
    }
    parsed_.annotations = std::move(annotations).value_or(Annotations());
    parsed_.annotations.model_config = std::move(config_);
    return std::move(parsed_);
  }

 private:
  MemberStorage& members_;
  std::vector<hdf5::Object> objects_;
  std::string config_;
  bool is_keras_2_ = false;
  ParsedFile parsed_;
};

ParsedFile parse_model_files(MemberStorage& members, const std::string& path, bool takes_remains) {
  ModelFiles model(members);
  const std::uint32_t file = members.add_file(path);
  if (begins_as_json(read_file_head(*members.open_member(file)))) {
    for (const auto& [shard, groups] : read_shard_index(members, file)) {
      model.add_shard(shard, groups);
    }
  } else {
    model.add_weights(file, takes_remains);
  }
  // A model that was saved with zipped=False, or unpacked, is the same three files in a folder.
  const std::string config = join_path(folder_of(path), kConfigName);
  const std::string metadata = join_path(folder_of(path), kMetadataName);
  if (base_name(path) == kWeightsName && is_file(members.outer(), config) && is_file(members.outer(), metadata)) {
    model.add_description(members.add_file(config), members.add_file(metadata));
  }
  return std::move(model).finish();
}

}  // namespace

std::string index_of_shard(const std::string& path) {
  constexpr std::string_view kEnding = ".weights.h5";
  const std::string_view stem =
      std::string_view(path).substr(0, path.ends_with(kEnding) ? path.size() - kEnding.size() : 0);
  const bool has_five_digits = stem.size() == without_number(stem).size() + std::string_view("_00000").size();
  return has_five_digits ? fmt::format("{}.weights.json", without_number(stem)) : "";
}

ParsedFile parse_hdf5(MemberStorage& members, const std::string& path) {
  return parse_model_files(members, path, /*takes_remains=*/false);
}

ParsedFile parse_hdf5_remains(MemberStorage& members, const std::string& path) {
  return parse_model_files(members, path, /*takes_remains=*/true);
}

ParsedFile parse_zipped_model(MemberStorage& members, const std::string& path) {
  members.add_zip(path);
  const std::optional<std::uint32_t> weights = members.find(join_path(path, kWeightsName));
  if (!weights) {
    throw UnsupportedError(
        fmt::format("it has no {}; load it with Keras, and save it with the default settings", kWeightsName));
  }
  ModelFiles model(members);
  if (const std::optional<std::uint32_t> config = members.find(join_path(path, kConfigName))) {
    model.add_description(*config, members.find(join_path(path, kMetadataName)));
  }
  model.add_weights(*weights);
  return std::move(model).finish();
}

}  // namespace tensorkeep::keras
