#include "reliability/disk_state.h"

#include <algorithm>

#include "storage/paths.h"

namespace tensorkeep::test {
namespace {

using InodesByPath = std::map<std::string, DiskState::Inode>;

enum class UnsyncedFate { kWhole, kEmpty, kHalf, kZeros };

void apply_change(const DiskState::Change& change, InodesByPath& names) {
  for (const auto& [path, inode] : change) {
    if (inode) {
      names[path] = *inode;
    } else {
      names.erase(path);
    }
  }
}

bool has_all_its_folders(const std::string& path, const InodesByPath& names) {
  return path == "/" || (names.contains(path) && has_all_its_folders(folder_of(path), names));
}

std::string surviving_bytes(const DiskState::File& file, UnsyncedFate fate) {
  switch (file.synced ? UnsyncedFate::kWhole : fate) {
    case UnsyncedFate::kEmpty:
      return "";
    case UnsyncedFate::kHalf:
      return file.bytes.substr(0, file.bytes.size() / 2);
    case UnsyncedFate::kZeros:
      return std::string(file.bytes.size(), '\0');
    default:
      return file.bytes;
  }
}

DiskImage image_of(const InodesByPath& names, const std::vector<DiskState::File>& files, UnsyncedFate fate) {
  DiskImage image;
  for (const auto& [path, inode] : names) {
    if (!files[inode].is_folder && has_all_its_folders(folder_of(path), names)) {
      image.emplace_hint(image.end(), path, surviving_bytes(files[inode], fate));
    }
  }
  return image;
}

}  // namespace

DiskState::DiskState(const DiskImage& image) {
  const Inode any_folder = add({.is_folder = true, .synced = true});
  names_["/"] = any_folder;
  for (const auto& [path, bytes] : image) {
    names_[path] = add({.bytes = bytes, .synced = true});
    for (std::string folder = folder_of(path); names_.emplace(folder, any_folder).second;) {
      folder = folder_of(folder);
    }
  }
  synced_names_ = names_;
}

std::optional<DiskState::Inode> DiskState::find(const std::string& path) const {
  const auto found = names_.find(path.size() > 1 && path.ends_with('/') ? folder_of(path) : path);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> DiskState::list(const std::string& folder) const {
  const std::string start = join_path(folder, "");
  std::vector<std::string> listed;
  for (auto name = names_.upper_bound(start); name != names_.end() && name->first.starts_with(start); ++name) {
    if (name->first.find('/', start.size()) == std::string::npos) {
      listed.push_back(name->first.substr(start.size()));
    }
  }
  return listed;
}

DiskState::Inode DiskState::add(File file) {
  files_.push_back(std::move(file));
  return files_.size() - 1;
}

void DiskState::change(const Change& change) {
  apply_change(change, names_);
  unsynced_.push_back(change);
}

void DiskState::sync_folder(const std::string& folder) {
  const auto is_inside = [&](const Change& change) {
    return join_path(folder_of(change.begin()->first), "") == join_path(folder, "");
  };
  for (const Change& change : unsynced_) {
    if (is_inside(change)) {
      apply_change(change, synced_names_);
    }
  }
  std::erase_if(unsynced_, is_inside);
}

DiskImage DiskState::image() const { return image_of(names_, files_, UnsyncedFate::kWhole); }

std::set<DiskImage> DiskState::images_after_power_cut() const {
  std::set<Names> outcomes = {synced_names_};
  for (const Change& change : unsynced_) {
    for (Names names : std::vector(outcomes.begin(), outcomes.end())) {
      apply_change(change, names);
      outcomes.insert(std::move(names));
    }
  }
  std::set<DiskImage> images;
  for (const Names& names : outcomes) {
    images.insert(image_of(names, files_, UnsyncedFate::kWhole));
    if (std::ranges::any_of(names, [&](const auto& name) { return !files_[name.second].synced; })) {
      for (const UnsyncedFate fate : {UnsyncedFate::kEmpty, UnsyncedFate::kHalf, UnsyncedFate::kZeros}) {
        images.insert(image_of(names, files_, fate));
      }
    }
  }
  return images;
}

}  // namespace tensorkeep::test
