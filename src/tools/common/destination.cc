#include "tools/common/destination.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <vector>

#include "checkpoint/open_checkpoint.h"
#include "codec/state_file.h"
#include "core/errors.h"
#include "core/text.h"
#include "folder/obsolete_files.h"
#include "folder/path_lock.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tools/common/name_filter.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

/// The files that a save to `path` would replace or remove, less those that a dead save left. Throws if `path` is
/// a shard of another checkpoint.
std::set<std::string> files_in_the_way(Storage& storage, const std::string& path, const FormatDriver& driver) {
  const Inventory inventory = Inventory::around(storage, save_path_of(path));
  if (const std::string owner = owner_of_shard(inventory, path); !owner.empty()) {
    throw InvalidArgumentError(fmt::format("{}: it is a shard of {}; choose another destination", path, owner));
  }
  const PathSurvey survey = survey_path(inventory, save_path_of(path));
  Evidence evidence{.holds_lock = true};
  if (const std::optional<FileStatus> lock = storage.status(lock_path(survey.path))) {
    evidence.dead_holder = time_of_lock(storage, *lock);
  }
  const std::set<std::string> leftovers = obsolete_paths(judge_files(survey, evidence));
  evidence.is_superseded = true;
  evidence.new_format = driver.format;
  for (const StoredCheckpoint& old : survey.checkpoints) {
    evidence.unwanted.insert(old.commit_point);
  }
  std::set<std::string> files = obsolete_paths(judge_files(survey, evidence));
  std::erase_if(files, [&](const std::string& file) { return leftovers.contains(file); });
  if (!driver.has_bare_data() && inventory.has(path)) {
    files.insert(path);
  }
  return files;
}

/// The canonical paths of the files that `source` reads.
std::set<std::string> canonical_files_of(const Reader& source) {
  const OpenCheckpoint& checkpoint = OpenCheckpoint::of(source);
  const FileTable& table = checkpoint.source().files();
  std::vector<std::string> paths = checkpoint.location().files;
  const FormatDriver& driver = driver_of(source.format());
  paths.push_back(driver.has_bare_data() ? index_path_of(driver, source.path()) : source.path());
  for (const auto& [shard, size] : needed_file_sizes(source)) {
    paths.push_back(table.path(shard));
  }
  std::set<std::string> canonical;
  for (const std::string& path : paths) {
    canonical.insert(table.storage().canonical(path));
  }
  return canonical;
}

/// A V2 prefix may be called anything, but these endings promise something else.
void refuse_misleading_ending(std::string_view path) {
  const NamePattern other_format(R"((?is).*\.(h5|hdf5|keras|pt|pth|npy|npz|onnx|pb|pkl|tflite|gguf|safetensors?))");
  const NamePattern own_file(R"((?s).*\.(index|meta|data-\d{5}-of-\d{5}))");
  const bool is_own = own_file.matches(path);
  if (is_own || other_format.matches(path)) {
    throw InvalidArgumentError(fmt::format(
        "{}: {}. For a V2 prefix of just this name, ask for the format v2", path,
        is_own
            ? "a V2 checkpoint is named by its prefix, so leave the ending off"
            : "tensorkeep writes no such file; end the name in .safetensors or .npz, or give a prefix with no ending"));
  }
}

}  // namespace

Format destination_format(std::string_view path, std::optional<Format> asked) {
  const FormatDriver* named = driver_by_extension(path);
  const std::optional<Format> implied =
      named != nullptr && named->writer != nullptr ? std::optional(named->format) : std::nullopt;
  if (implied && asked && implied != asked) {
    throw InvalidArgumentError(fmt::format("{}: the name stands for the format {}, but {} was asked for", path,
                                           format_name(*implied), format_name(*asked)));
  }
  if (!implied && !asked) {
    refuse_misleading_ending(path);
  }
  return implied.value_or(asked.value_or(Format::kV2));
}

void warn_of_misleading_ending(std::string_view path, std::optional<Format> asked, const IoOptions& io) {
  if (!asked && path.ends_with(".bin")) {
    warn(io, fmt::format("{0} will be a TensorFlow checkpoint ({0}.index and its data), which PyTorch cannot load; for "
                         "PyTorch, end the name in .safetensors",
                         path));
  }
}

void check_destination(const std::string& path, Format format, std::span<const Reader> sources, bool force,
                       const IoOptions& io) {
  if (path.empty()) {
    throw InvalidArgumentError("the destination is empty");
  }
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  if (path.ends_with('/') || is_folder(*storage, path)) {
    throw InvalidArgumentError(fmt::format("{}: the destination is a folder; name a checkpoint in it, such as {}", path,
                                           join_path(path, "model")));
  }
  if (force && sources.empty()) {
    return;
  }
  // Listed by the folder's canonical name, since "new/../model" leads somewhere only once "new" has been made.
  const std::string folder = folder_of(path);
  const std::set<std::string> files = files_in_the_way(
      *storage, join_path(folder.empty() ? folder : storage->canonical(folder), base_name(path)), driver_of(format));
  if (files.empty()) {
    return;
  }
  const auto is_state_file = [](const FileHead& file) {
    return !file.is_blank() && format::resembles_state_file(file.bytes);
  };
  if (base_name(*files.begin()) == base_name(path) && test_file(*storage, *files.begin(), is_state_file)) {
    throw InvalidArgumentError(fmt::format("{}: it is the state file of its folder; choose another destination", path));
  }
  for (const Reader& source : sources) {
    const std::set<std::string> read = canonical_files_of(source);
    if (std::ranges::any_of(files, [&](const std::string& file) { return read.contains(storage->canonical(file)); })) {
      throw InvalidArgumentError(fmt::format(
          "{}: writing here would overwrite the source {}; choose another destination", path, source.path()));
    }
  }
  if (!force) {
    throw IoError(fmt::format("{} already exists; to overwrite it, give --force (in Python, force=True)",
                              join_path(folder, base_name(*files.begin()))),
                  EEXIST);
  }
}

}  // namespace tensorkeep
