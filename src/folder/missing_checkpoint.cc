#include "folder/missing_checkpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "folder/inventory.h"
#include "formats/file_names.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// An error message is not worth opening every file of a large folder for.
constexpr std::size_t kMostSurveyed = 200;

/// Those of `paths` that are worth a look for a message: all that are named like checkpoints, and some others.
std::vector<std::string> worth_surveying(std::vector<std::string> paths) {
  std::size_t others = 0;
  std::erase_if(paths, [&](const std::string& path) {
    const bool is_named_like_one = path.ends_with(kIndexSuffix) || path.ends_with(kSafetensorsExtension) ||
                                   is_safetensors_index_path(path) || parse_data_path(path) ||
                                   parse_v1_shard_path(path);
    return !is_named_like_one && ++others > kMostSurveyed;
  });
  return paths;
}

/// The result of `survey`, or "" where storage refuses: the error being explained matters more than the explanation.
template <typename Survey>
std::string if_surveyable(const Survey& survey) {
  try {
    return survey();
  } catch (const Error&) {
    return "";
  }
}

std::string describe_orphans(std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    if (const std::optional<ShardName> data = parse_data_path(path)) {
      return explain_missing_index(data->prefix);
    }
  }
  return "";
}

std::string describe_subfolders(Storage& storage, std::span<const std::string> paths) {
  std::vector<std::string> promising;
  for (const std::string& path : paths) {
    if (is_folder(storage, path) &&
        (is_file(storage, join_path(path, "saved_model.pb")) ||
         !checkpoints_among(storage, worth_surveying(paths_in_folder(storage, path))).empty())) {
      promising.push_back(path);
    }
  }
  return promising.empty() ? "" : "there are checkpoints further down, in:" + candidate_lines(promising);
}

std::string describe_other_files(Storage& storage, std::span<const std::string> paths) {
  std::vector<std::string> lines;
  for (const std::string& path : paths) {
    const std::optional<FileStatus> status = storage.status(path);
    if (!status || status->is_folder || status->size == 0) {
      continue;
    }
    if (const std::string diagnosis = diagnose_file(storage, path); !diagnosis.empty()) {
      lines.push_back(fmt::format("{}: {}", path, diagnosis));
    } else if (path.ends_with(".meta")) {
      lines.push_back(path + ": it is a graph with no values; get the .index and .data files of the same name");
    } else if (sniff_file(storage, path) == FileContents::kV1Table) {
      lines.push_back(path + ": it is a V1 checkpoint that was cut short; copy it again");
    }
  }
  return lines.empty() ? "" : "it holds:" + candidate_lines(lines);
}

/// What lies beside the missing `path`.
std::string describe_neighbours(Storage& storage, const std::string& path) {
  const std::string folder = folder_of(path);
  if (storage.traits().is_file_system && !is_folder(storage, folder)) {
    return fmt::format("there is no folder {}", folder);
  }
  const std::vector<std::string> paths = paths_in_folder(storage, folder);
  for (const std::string& link : {path, index_path(path)}) {
    if (storage.traits().is_file_system && std::ranges::binary_search(paths, link) && !storage.status(link)) {
      return fmt::format("{} is a link to a file that is gone", link);
    }
  }
  for (const std::string& neighbour : paths) {
    if (const std::optional<ShardName> data = parse_data_path(neighbour); data && data->prefix == path) {
      return explain_missing_index(path);
    }
  }
  const std::vector<std::string> all = checkpoints_among(storage, worth_surveying(paths));
  const std::string stem = path.substr(0, path.find_last_not_of("*.") + 1);
  std::vector<std::string> longer;
  std::ranges::copy_if(all, std::back_inserter(longer), [&](const std::string& one) { return one.starts_with(stem); });
  if (!longer.empty()) {
    return "the name must be given in full, as one of:" + candidate_lines(longer);
  }
  return all.empty() ? "" : "its folder holds:" + candidate_lines(all);
}

}  // namespace

std::string candidate_lines(std::span<const std::string> paths) {
  constexpr std::size_t kMostListed = 20;
  std::string lines = paths.size() > kMostListed ? fmt::format("\n  ({} more)", paths.size() - kMostListed) : "";
  for (const std::string& path : paths.last(std::min(paths.size(), kMostListed))) {
    lines += "\n  " + printable(path);
  }
  return lines;
}

std::string explain_empty_folder(Storage& storage, const std::string& folder) {
  const std::string finding = if_surveyable([&] {
    const std::vector<std::string> paths = worth_surveying(paths_in_folder(storage, folder));
    std::string text = describe_orphans(paths);
    text = text.empty() ? describe_subfolders(storage, paths) : text;
    return text.empty() ? describe_other_files(storage, paths) : text;
  });
  return fmt::format("{}: there is no checkpoint in this folder{}{}", folder.empty() ? "." : folder,
                     finding.empty() ? "" : "; ", finding);
}

std::string explain_missing_checkpoint(Storage& storage, const std::string& path) {
  const std::string finding = path.starts_with("~/")
                                  ? "only a shell expands '~', so spell the folder out"
                                  : if_surveyable([&] { return describe_neighbours(storage, path); });
  return fmt::format("{}: there is no checkpoint at this path{}{}", path, finding.empty() ? "" : "; ", finding);
}

std::string explain_missing_index(const std::string& prefix) {
  return fmt::format(
      "{} is missing, and its data cannot be read without it: only the index has the names and shapes. "
      "Copy it too; if there never was one, the save did not finish",
      index_path(prefix));
}

}  // namespace tensorkeep
