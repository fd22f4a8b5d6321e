#include "folder/archive_contents.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "folder/file_owner.h"
#include "folder/folder_state.h"
#include "folder/inventory.h"
#include "folder/locate.h"
#include "folder/missing_checkpoint.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// Each file that is searched is opened. docs/formats.md has these limits.
constexpr std::size_t kMostSearched = 10'000;
constexpr std::size_t kDeepestSearched = 100;

/// Finds what each folder in an archive would mean if it were unpacked.
class ArchiveSearch {
 public:
  ArchiveSearch(Storage& contents, const IoOptions& io) : contents_(contents), io_(io) {}

  std::vector<Location> run(const std::string& top, bool is_named) && {
    add_folders(top, 0);
    for (const std::string& folder : folders_) {
      std::ranges::move(checkpoints_in(folder), std::back_inserter(found_));
      if (is_named && folder == top && !found_.empty()) {
        break;
      }
    }
    drop_last_resorts(found_);
    std::ranges::sort(found_, comes_before, &Location::path);
    return std::move(found_);
  }

  /// What is in the deepest folder that leads to all files, for an error.
  std::string explain(std::string folder) const {
    for (auto paths = paths_in_folder(contents_, folder); paths.size() == 1 && is_folder(contents_, paths[0]);) {
      folder = paths[0];
      paths = paths_in_folder(contents_, folder);
    }
    return explain_empty_folder(contents_, folder);
  }

 private:
  bool is_saved_model(const std::string& folder) const {
    return is_file(contents_, join_path(folder, "saved_model.pb")) &&
           find_by_prefix(contents_, join_path(folder, "variables/variables"));
  }

  void add_folders(const std::string& folder, std::size_t depth) {
    folders_.push_back(folder);
    for (const std::string& path :
         is_saved_model(folder) ? std::vector<std::string>() : paths_in_folder(contents_, folder)) {
      if (++searched_ > kMostSearched || depth > kDeepestSearched) {
        throw UnsupportedError(
            fmt::format("it is past the limit of {} files in {} levels that are searched; name the checkpoint in it",
                        kMostSearched, kDeepestSearched));
      }
      if (is_folder(contents_, path)) {
        add_folders(path, depth + 1);
      }
    }
  }

  std::vector<Location> checkpoints_in(const std::string& folder) const {
    if (is_saved_model(folder)) {
      return {locate(contents_, folder + "/", io_)};
    }
    std::vector<Location> all = Inventory(contents_, folder).checkpoints();
    try {
      const bool has_state = all.size() > 1 && is_file(contents_, join_path(folder, kUsualStateFile));
      return has_state ? std::vector{locate(contents_, folder + "/", io_)} : all;
    } catch (const NotFoundError&) {
      return all;
    }
  }

  Storage& contents_;
  const IoOptions& io_;
  std::size_t searched_ = 0;
  std::vector<std::string> folders_;
  std::vector<Location> found_;
};

Location locate_any_in_archive(Storage& contents, const Location& archive, const IoOptions& io) {
  const std::string typed = archive.inside.empty() ? archive.path : archive.inside;
  const std::string folder = typed.substr(0, typed.find_last_not_of('/') + 1);
  if (!is_folder(contents, folder) || find_by_prefix(contents, typed)) {
    return locate(contents, typed, io);
  }
  std::vector<Location> all = ArchiveSearch(contents, io).run(folder, folder != archive.path);
  if (all.size() > 1) {
    throw NotFoundError(fmt::format("{}: it has {}; name one of:{}", folder, counted(all.size(), "checkpoint"),
                                    candidate_lines(paths_of(all))));
  }
  if (all.empty()) {
    throw NotFoundError(ArchiveSearch(contents, io).explain(folder));
  }
  return std::move(all[0]);
}

}  // namespace

std::optional<Location> find_enclosing_archive(Storage& storage, const std::string& path) try {
  // The query of a URL belongs to the archive.
  const std::string bare = path.substr(0, is_url(path) ? path.find('?') : path.size());
  const std::string query = path.substr(bare.size());
  for (std::string outer = folder_of(bare); outer.size() > 1 && is_url(outer) == is_url(path);
       outer = folder_of(outer)) {
    const std::optional<FileStatus> status = storage.status(outer + query);
    if (!status) {
      continue;
    }
    const FormatDriver* driver = nullptr;
    const auto is_archive = [&](const FileHead& file) {
      return (driver = recognise(file)) != nullptr && driver->open_archive != nullptr;
    };
    if (status->is_folder || !test_file(storage, outer + query, is_archive)) {
      return std::nullopt;
    }
    return Location{
        .format = driver->format, .path = outer + query, .inside = outer + query + bare.substr(outer.size())};
  }
  return std::nullopt;
} catch (const IoError&) {
  // The right to ask for a file need not include the folders above it.
  return std::nullopt;
}

Location locate_in_archive(Storage& contents, const Location& archive, const IoOptions& io) {
  Location found = locate_any_in_archive(contents, archive, io);
  if (driver_of(found.format).open_archive != nullptr) {
    throw UnsupportedError(
        fmt::format("{}: an archive within an archive is not read; unpack the outer one", found.path));
  }
  return found;
}

}  // namespace tensorkeep
