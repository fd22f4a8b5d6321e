#include "folder/missing_checkpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "folder/inventory.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// An error message is not worth opening every file of a large folder for.
constexpr std::size_t kMostSurveyed = 200;

/// The result of `survey`, or "" where storage refuses: the error being explained matters more than the explanation.
template <typename Survey>
std::string if_surveyable(const Survey& survey) {
  try {
    return survey();
  } catch (const Error&) {
    return "";
  }
}

std::string describe_orphans(const PathFiles& at) {
  for (const FolderFile& file : at.files) {
    if (file.role == FileRole::kShard && file.driver->has_bare_data() && !at.has(FileRole::kIndex)) {
      const bool may_finish = at.has(FileRole::kTemporary) || at.has(FileRole::kPending);
      return explain_missing_index(file) + (may_finish ? ", and `tensorkeep tidy` may be able to" : "");
    }
  }
  return "";
}

std::string describe_subfolders(Storage& storage, std::span<const std::string> paths) {
  std::vector<std::string> promising;
  for (const std::string& path : paths) {
    if (is_folder(storage, path) && (is_file(storage, join_path(path, "saved_model.pb")) ||
                                     !Inventory(storage, path).checkpoints(kMostSurveyed).empty())) {
      promising.push_back(path);
    }
  }
  std::ranges::sort(promising, comes_before);
  return promising.empty() ? "" : "there are checkpoints further down, in:" + candidate_lines(promising);
}

std::string describe_other_files(Storage& storage, std::span<const std::string> paths) {
  const auto is_cut_short = [](const FileHead& file) {
    const FormatDriver* driver = recognise(file);
    return driver != nullptr && driver->is_cut_short != nullptr && driver->is_cut_short(file);
  };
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
    } else if (test_file(storage, path, is_cut_short)) {
      lines.push_back(path + ": it is a checkpoint that was cut short; copy it again");
    }
  }
  return lines.empty() ? "" : "it holds:" + candidate_lines(lines);
}

std::string describe_folder(const Inventory& inventory) {
  std::vector<std::string> paths;
  for (const auto& [save_path, at] : inventory.paths()) {
    if (std::string orphans = describe_orphans(at); !orphans.empty()) {
      return orphans;
    }
    for (const FolderFile& file : paths.size() < kMostSurveyed ? at.files : std::vector<FolderFile>()) {
      paths.push_back(file.path);
    }
  }
  const std::string subfolders = describe_subfolders(inventory.storage(), paths);
  return subfolders.empty() ? describe_other_files(inventory.storage(), paths) : subfolders;
}

/// What lies beside the missing `path`.
std::string describe_siblings(Storage& storage, const std::string& path) {
  const std::string folder = folder_of(path);
  if (storage.traits().is_file_system && !is_folder(storage, folder)) {
    return fmt::format("there is no folder {}", folder);
  }
  const Inventory inventory(storage, folder);
  const PathFiles at = inventory.at(path);
  for (const FolderFile& file : storage.traits().is_file_system ? at.files : std::vector<FolderFile>()) {
    if ((file.role == FileRole::kPlain || file.role == FileRole::kIndex) && !storage.status(file.path)) {
      return fmt::format("{} is a link to a file that is gone", file.path);
    }
  }
  if (std::string orphans = describe_orphans(at); !orphans.empty()) {
    return orphans;
  }
  const std::vector<std::string> all = paths_of(inventory.checkpoints(kMostSurveyed));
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
  const std::string finding = if_surveyable([&] { return describe_folder(Inventory(storage, folder)); });
  return fmt::format("{}: there is no checkpoint in this folder{}{}", folder.empty() ? "." : folder,
                     finding.empty() ? "" : "; ", finding);
}

std::string explain_missing_checkpoint(Storage& storage, const std::string& path) {
  const std::string finding = path.starts_with("~/") ? "only a shell expands '~', so spell the folder out"
                                                     : if_surveyable([&] { return describe_siblings(storage, path); });
  return fmt::format("{}: there is no checkpoint at this path{}{}", path, finding.empty() ? "" : "; ", finding);
}

std::string explain_missing_index(const FolderFile& shard) {
  return fmt::format(
      "{} is missing, and its data cannot be read without it: only the index has the names and shapes. "
      "Copy it too; if there never was one, the save did not finish",
      index_path_of(*shard.driver, shard.save_path));
}

}  // namespace tensorkeep
