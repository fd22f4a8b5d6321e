#include "folder/locate.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "folder/inventory.h"
#include "folder/missing_checkpoint.h"
#include "formats/file_names.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kUsualStateFile = "checkpoint";
constexpr std::array<std::string_view, 4> kSavedModelFiles = {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb",
                                                              "keras_metadata.pb"};
/// What people leave on a prefix: the ending of a file that may not be there, a wildcard, or the dot at which a shell's
/// completion stops.
constexpr std::array<std::string_view, 10> kPrefixTails = {
    ".meta", ".index", R"(.data-?????-of-?????)", R"(-?????-of-?????)", ".data-*", ".data", "-*-of-*", ".*", "*", "."};

Location v1_shards_location(const ShardName& name) {
  Location location{Format::kV1, v1_pattern(name.prefix, name.count)};
  for (int shard = 0; shard < name.count; ++shard) {
    location.files.push_back(v1_shard_path(name.prefix, shard, name.count));
  }
  return location;
}

/// `typed` without the spaces, line ends and quotes that come with a paste, and with Windows' separators turned.
std::string tidied_spelling(std::string_view typed) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  typed.remove_prefix(std::min(typed.find_first_not_of(kPadding), typed.size()));
  std::string path(typed.substr(0, typed.find_last_not_of(kPadding) + 1));
  std::ranges::replace(path, '\\', '/');
  return path;
}

/// Each `find_` method returns nothing if no checkpoint of its kind is there, and throws if it can say what is wrong.
class Locator {
 public:
  Locator(Storage& storage, IoOptions io) : storage_(storage), io_(std::move(io)) {
    io_.storage = std::shared_ptr<Storage>(std::shared_ptr<Storage>(), &storage);
  }

  std::optional<Location> find(const std::string& path) {
    if (std::optional<Location> bundle = path.ends_with('/') ? std::nullopt : find_bundle(path)) {
      return bundle;
    }
    if (const std::optional<FileStatus> status = storage_.status(path)) {
      return status->is_folder ? from_folder(path, kUsualStateFile) : from_file(path);
    }
    if (std::optional<Location> found = path.ends_with('/') ? std::nullopt : find_by_absent_name(path)) {
      return found;
    }
    // A web server need not admit to a folder whose files it serves.
    return storage_.traits().is_file_system ? std::nullopt : find_in_folder(path, kUsualStateFile);
  }

 private:
  std::optional<Location> find_bundle(const std::string& prefix) {
    return is_file(storage_, index_path(prefix)) ? std::optional(Location{Format::kV2, prefix}) : std::nullopt;
  }

  /// The V1 shards of `prefix`, whatever their count.
  std::optional<Location> find_v1_shards(const std::string& prefix) {
    std::set<std::string> patterns;
    for (const std::string& name : storage_.list(folder_of(prefix))) {
      if (const std::optional<ShardName> shard = parse_v1_shard_path(name);
          shard && shard->prefix == base_name(prefix)) {
        patterns.insert(v1_pattern(prefix, shard->count));
      }
    }
    if (patterns.size() > 1) {
      throw NotFoundError(fmt::format("{}: the shards of several saves have this prefix; name one of:{}", prefix,
                                      candidate_lines(std::vector(patterns.begin(), patterns.end()))));
    }
    return patterns.empty() ? std::nullopt : find_v1_pattern(*patterns.begin());
  }

  std::optional<Location> find_v1_pattern(const std::string& pattern) {
    const std::optional<ShardName> name = parse_v1_pattern(pattern);
    if (!name) {
      return std::nullopt;
    }
    Location location = v1_shards_location(*name);
    if (const std::optional<ShardName> data = parse_data_path(location.files[0])) {
      return find_bundle(data->prefix);
    }
    if (is_file(storage_, location.files[0])) {
      return location;
    }
    const std::vector<std::string> present = paths_in_folder(storage_, folder_of(pattern));
    const auto is_present = [&](const std::string& file) { return std::ranges::binary_search(present, file); };
    return std::ranges::any_of(location.files, is_present) ? std::optional(std::move(location)) : std::nullopt;
  }

  /// The checkpoint that a save to `prefix` made, in any format.
  std::optional<Location> find_saved_at(const std::string& prefix) {
    if (std::optional<Location> bundle = find_bundle(prefix)) {
      return bundle;
    }
    if (is_file(storage_, prefix)) {
      return whole_file(prefix);
    }
    return find_sharded_at(prefix);
  }

  std::optional<Location> find_sharded_at(const std::string& prefix) {
    if (parse_v1_pattern(prefix)) {
      return find_v1_pattern(prefix);
    }
    if (is_file(storage_, safetensors_index_path(prefix))) {
      return Location{Format::kSafetensors, safetensors_index_path(prefix)};
    }
    return find_v1_shards(prefix);
  }

  /// For a `path` that is neither a file nor a folder.
  std::optional<Location> find_by_absent_name(const std::string& path) {
    if (std::optional<Location> found = find_sharded_at(path)) {
      return found;
    }
    if (const std::optional<ShardName> data = parse_data_path(path)) {
      return find_bundle(data->prefix);
    }
    for (const std::string_view tail : kPrefixTails) {
      if (path.ends_with(tail) && base_name(path).size() > tail.size()) {
        return find_saved_at(path.substr(0, path.size() - tail.size()));
      }
    }
    return std::nullopt;
  }

  /// A file that stands for a checkpoint. What is not recognised passes for V1, whose reader then says what it is.
  Location whole_file(const std::string& path) {
    if (path.ends_with(kIndexSuffix)) {
      return {Format::kV2, path.substr(0, path.size() - kIndexSuffix.size())};
    }
    if (path.ends_with(kSafetensorsExtension) || is_safetensors_index_path(path) ||
        sniff_file(storage_, path) == FileContents::kSafetensors) {
      return {Format::kSafetensors, path};
    }
    if (path.ends_with(".npz") && sniff_file(storage_, path) == FileContents::kOther) {
      return {Format::kNpz, path};
    }
    return {Format::kV1, path, {path}};
  }

  Location from_file(const std::string& path) {
    if (const std::optional<ShardName> data = parse_data_path(path)) {
      return or_throw(find_bundle(data->prefix), [&] { return explain_missing_index(data->prefix); });
    }
    if (const std::optional<ShardName> shard = parse_v1_shard_path(path); shard && shard->shard < shard->count) {
      return v1_shards_location(*shard);
    }
    if (const std::optional<std::string> index = index_of_safetensors_shard(path); index && is_file(storage_, *index)) {
      return {Format::kSafetensors, *index};
    }
    const std::string name = base_name(path);
    if (std::ranges::find(kSavedModelFiles, name) != kSavedModelFiles.end()) {
      return from_saved_model(folder_of(path));
    }
    const FileContents contents = sniff_file(storage_, path);
    if (contents == FileContents::kStateFile || (contents == FileContents::kOther && name == kUsualStateFile)) {
      return from_folder(folder_of(path), name);
    }
    if (contents == FileContents::kOther && name.ends_with(".meta")) {
      const std::string prefix = path.substr(0, path.rfind('.'));
      return or_throw(find_saved_at(prefix), [&] {
        return fmt::format("{} is a graph with no values. {}", path, explain_missing_checkpoint(storage_, prefix));
      });
    }
    return whole_file(path);
  }

  Location from_saved_model(const std::string& folder) {
    return or_throw(find_saved_at(join_path(folder, "variables/variables")), [&] {
      return fmt::format("{} is missing: the SavedModel was frozen or has no variables, or only its graph was copied",
                         index_path(join_path(folder, "variables/variables")));
    });
  }

  Location from_folder(const std::string& folder, std::string_view state_name) {
    return or_throw(find_in_folder(folder, state_name), [&] { return explain_empty_folder(storage_, folder); });
  }

  std::optional<Location> find_in_folder(const std::string& folder, std::string_view state_name) {
    const std::string state_file = join_path(folder, state_name);
    if (!is_file(storage_, state_file) || sniff_file(storage_, state_file) == FileContents::kV1Table) {
      return find_without_state(folder);
    }
    std::optional<Location> found;
    try {
      const std::optional<std::string> latest =
          train::latest_checkpoint(folder, {.io = io_, .latest_filename = std::string(state_name)});
      found = latest ? find_saved_at(*latest) : find_without_state(folder);
    } catch (const CorruptError& error) {
      found = despite_damaged_state(folder, state_file, error);
    }
    if (found) {
      found->state_file = state_file;
      warn_if_outside(folder, *found);
    }
    return found;
  }

  /// A copy of a folder that lacks its newest checkpoint can still lead to the original's.
  void warn_if_outside(const std::string& folder, const Location& found) {
    if (found.path != join_path(folder, base_name(found.path)) &&
        !join_path(storage_.canonical(folder_of(found.path)), "")
             .starts_with(join_path(storage_.canonical(folder), ""))) {
      warn(io_, fmt::format("{} leads outside its folder, to {}", found.state_file, found.path));
    }
  }

  /// A folder with one checkpoint needs no state file to choose.
  Location despite_damaged_state(const std::string& folder, const std::string& state_file, const Error& error) {
    const std::string diagnosis = diagnose_file(storage_, state_file);
    const std::string damage = diagnosis.empty() ? error.what() : fmt::format("{}: {}", state_file, diagnosis);
    const std::vector<std::string> all = checkpoints_among(storage_, paths_in_folder(storage_, folder));
    if (const std::optional<Location> only = all.size() == 1 ? find_saved_at(all[0]) : std::nullopt) {
      warn(io_, fmt::format("{}; using {}, the only checkpoint beside it", damage, only->path));
      return *only;
    }
    throw CorruptError(all.empty() ? damage
                                   : fmt::format("{}; repair it with `tensorkeep tidy`, or name one of:{}", damage,
                                                 candidate_lines(all)));
  }

  std::optional<Location> find_without_state(const std::string& folder) {
    if (std::optional<Location> bundle = find_bundle(join_path(folder, "variables/variables"))) {
      return bundle;
    }
    const std::vector<std::string> paths = paths_in_folder(storage_, folder);
    const std::vector<std::string> all = checkpoints_among(storage_, paths);
    if (all.size() > 1) {
      throw NotFoundError(fmt::format("{}: it has {}, and no state file names any of them; name one of:{}",
                                      folder.empty() ? "." : folder, counted(all.size(), "checkpoint"),
                                      candidate_lines(all)));
    }
    if (all.size() == 1) {
      return or_throw(find_saved_at(all[0]), [&] { return explain_missing_checkpoint(storage_, all[0]); });
    }
    if (is_file(storage_, join_path(folder, kSavedModelFiles[0]))) {
      return from_saved_model(folder);
    }
    // Where storage cannot list, the name that Hugging Face gives is the one other that is worth a try.
    return paths.empty() ? find_saved_at(join_path(folder, "model.safetensors")) : std::nullopt;
  }

  template <typename Explain>
  static Location or_throw(std::optional<Location> found, const Explain& explain) {
    if (!found) {
      throw NotFoundError(explain());
    }
    return std::move(*found);
  }

  Storage& storage_;
  IoOptions io_;
};

}  // namespace

Location locate(Storage& storage, std::string_view typed, const IoOptions& io) {
  if (typed.empty()) {
    throw NotFoundError("the path of the checkpoint is empty");
  }
  Locator locator(storage, io);
  std::optional<Location> found = locator.find(std::string(typed));
  if (const std::string tidied = tidied_spelling(typed); !found && !tidied.empty() && tidied != typed) {
    found = locator.find(tidied);
  }
  if (!found) {
    throw NotFoundError(explain_missing_checkpoint(storage, std::string(typed)));
  }
  return std::move(*found);
}

}  // namespace tensorkeep
