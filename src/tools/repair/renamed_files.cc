#include "tools/repair/renamed_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "core/text.h"
#include "formats/table.h"
#include "storage/paths.h"
#include "tools/common/tool_input.h"
#include "tools/repair/mended_storage.h"

namespace tensorkeep {
namespace {

/// The files that no other checkpoint accounts for. A shard that is called something else may pass for one by itself.
std::vector<std::string> unclaimed_files(const Inventory& inventory, const StoredCheckpoint& own) {
  std::vector<std::string> files;
  for (const auto& [path, at] : inventory.paths()) {
    const bool is_other_checkpoint =
        at.has(FileRole::kIndex) && base_name(path) != base_name(save_path_of(own.location.path));
    for (const FolderFile& file : is_other_checkpoint ? std::vector<FolderFile>() : at.files) {
      if ((file.role == FileRole::kPlain || file.role == FileRole::kShard) && file.path != own.commit_point &&
          std::ranges::count(own.shards, file.path) == 0 && inventory.indexes_naming(file.path).empty()) {
        files.push_back(file.path);
      }
    }
  }
  return files;
}

/// Whether the checkpoint, given `candidate` in place of `missing`, finds there what it expects.
bool fits(const std::shared_ptr<Storage>& storage, const Location& location, const std::string& missing,
          const std::string& candidate) try {
  const Reader reader = OpenCheckpoint::open(mended_storage(storage, {}, {{missing, candidate}}), location, {});
  const Source& source = OpenCheckpoint::of(reader).source();
  for (std::size_t tensor = 0; tensor < reader.tensors().size(); ++tensor) {
    const TensorInfo& info = reader.tensors()[tensor];
    std::span<const format::Piece> pieces;
    format::defect_of([&] { pieces = source.catalogue().pieces(tensor); });
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      if (pieces[index].size != 0 && source.files().path(pieces[index].file) == missing) {
        const ReadRequest piece{info.name, info.slices.empty() ? Slice() : info.slices[index]};
        reader.check({&piece, 1});
        return std::ranges::count(source.flaws(), missing, &Problem::file) == 0;
      }
    }
  }
  return false;
} catch (const Error&) {
  return false;
}

/// The sizes that the files of bare data must have, by path.
std::map<std::string, std::uint64_t> expected_sizes(const std::shared_ptr<Storage>& storage, const Location& location) {
  std::map<std::string, std::uint64_t> sizes;
  if (driver_of(location.format).has_bare_data()) {
    const Reader reader = OpenCheckpoint::open(storage, location, {});
    for (const auto& [file, size] : needed_file_sizes(reader)) {
      sizes[OpenCheckpoint::of(reader).source().files().path(file)] = size;
    }
  }
  return sizes;
}

}  // namespace

void explain_renamed_files(const std::shared_ptr<Storage>& storage, const Inventory& inventory,
                           const Location& location, std::vector<Problem>& problems) {
  // Each try opens the checkpoint again.
  constexpr int kMostTries = 64;
  // What a file system or an aligned writer may add.
  constexpr std::uint64_t kMostPadding = 4096;
  const std::optional<StoredCheckpoint> own = examine_checkpoint(*storage, location.path);
  if (!own || own->missing.empty()) {
    return;
  }
  const std::map<std::string, std::uint64_t> sizes = expected_sizes(storage, location);
  std::map<std::string, std::uint64_t> candidates;
  for (std::string& file : unclaimed_files(inventory, *own)) {
    if (const std::optional<FileStatus> status = storage->status(file); status && !status->is_folder) {
      candidates.emplace(std::move(file), status->size);
    }
  }
  int tries = 0;
  for (const std::string& missing : own->missing) {
    // Without an index any sound file would fit, so there it must still have the shard's numbers in its name.
    const std::string numbers = location.files.empty() ? "" : missing.substr(save_path_of(location.path).size());
    const auto size = sizes.find(missing);
    const auto found = std::ranges::find_if(candidates, [&](const auto& candidate) {
      return (size == sizes.end() || candidate.second - size->second < kMostPadding) &&
             base_name(candidate.first).find(numbers) != std::string::npos && ++tries <= kMostTries &&
             fits(storage, location, missing, candidate.first);
    });
    if (found == candidates.end()) {
      continue;
    }
    auto problem = std::ranges::find(problems, missing, &Problem::file);
    problem = problem != problems.end() ? problem : problems.insert(problems.begin(), {.file = missing});
    problem->kind = Problem::Kind::kMissingFile;
    problem->description = fmt::format("it is missing, but {} beside it has its contents", base_name(found->first));
    problem->next_step = printable(fmt::format("rename {} to {}", base_name(found->first), base_name(missing)));
    candidates.erase(found);
  }
}

}  // namespace tensorkeep
