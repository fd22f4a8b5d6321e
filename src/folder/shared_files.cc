#include "folder/shared_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "folder/keep_notes.h"
#include "folder/locate.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// The scheme and the bucket or host of a URL, or "" for a local path.
std::string_view store_of(std::string_view path) {
  return is_url(path) ? path.substr(0, path.find('/', path.find("://") + 3)) : "";
}

/// The checkpoint at `path` if it is pinned, or a pinned one in its folder that shares a file with it. Otherwise "".
std::string pin_that_guards(Storage& storage, const std::string& path, const IoOptions& io) {
  if (train::read_keep_notes(storage, path, io).pinned) {
    return path;
  }
  if (!storage.traits().is_file_system) {
    return "";
  }
  const Inventory inventory(storage, folder_of(path));
  const std::set<std::string> places = places_of(inventory, path);
  for (const auto& [other, at] : inventory.paths()) {
    if (at.has(FileRole::kNotes) && shares_a_file(inventory, other, places) &&
        train::read_keep_notes(storage, other, io).pinned) {
      return other;
    }
  }
  return "";
}

}  // namespace

std::set<std::string> places_of(const Inventory& inventory, const std::string& path) {
  std::set<std::string> places;
  for (const FolderFile& file : inventory.at(save_path_of(path)).files) {
    if (file.role == FileRole::kShard) {
      places.insert(inventory.storage().stored_at(file.path));
    }
  }
  places.erase("");
  return places;
}

bool shares_a_file(const Inventory& inventory, const std::string& path, const std::set<std::string>& places) {
  return !places.empty() &&
         std::ranges::any_of(places_of(inventory, path), [&](const std::string& own) { return places.contains(own); });
}

void resolve_base(WritePlan& plan) {
  if (!plan.is_incremental()) {
    return;
  }
  const auto placed =
      std::ranges::find_if(plan.items, [](const WriteItem& item) { return item.shard() != WriteItem::kAnyShard; });
  if (placed != plan.items.end()) {
    throw InvalidArgumentError(
        fmt::format("{}: tensor {}: it cannot be placed in a shard, since an incremental save groups tensors by "
                    "whether they change",
                    plan.path, quote(placed->name())));
  }
  if (plan.options.incremental) {
    return;
  }
  const IoOptions& io = plan.options.io;
  const std::string typed = std::exchange(plan.options.base, "");
  const std::shared_ptr<Storage> storage = storage_for(typed, io);
  const Location base =
      with_context([&] { return "the base of " + plan.path; }, [&] { return locate(*storage, typed, io); });
  if (base.format != plan.options.format) {
    throw InvalidArgumentError(fmt::format("the base of {} must be {}, but {} is {}", plan.path,
                                           format_name(plan.options.format), base.path, format_name(base.format)));
  }
  plan.options.incremental = true;
  if (store_of(base.path) != store_of(plan.path)) {
    warn(io, fmt::format("{} is written in full, since its base {} is on other storage", plan.path, base.path));
  } else if (const std::string pinned = pin_that_guards(*storage, base.path, io); !pinned.empty()) {
    warn(io, fmt::format("{} is written in full, since {} is pinned and its files are not reused", plan.path, pinned));
  } else {
    plan.options.base = base.path;
  }
}

}  // namespace tensorkeep
