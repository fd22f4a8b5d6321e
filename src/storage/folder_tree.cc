#include "storage/folder_tree.h"

#include <algorithm>
#include <set>

#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

FolderTree list_folder_tree(Storage& storage, const std::string& folder) {
  FolderTree tree;
  std::set<std::string> entered;
  for (std::vector<std::string> pending = {""}; !pending.empty();) {
    const std::string inner = std::move(pending.back());
    pending.pop_back();
    const std::string path = inner.empty() ? folder : join_path(folder, inner);
    if (!entered.insert(storage.canonical(path.empty() ? "." : path)).second) {
      throw UnsupportedError(path + ": it is a link to a folder that was already met");
    }
    for (const std::string& name : storage.list(path)) {
      if (is_file(storage, join_path(path, name))) {
        tree.files.push_back(join_path(inner, name));
      } else {
        pending.push_back(tree.folders.emplace_back(join_path(inner, name)));
      }
    }
  }
  std::ranges::sort(tree.folders);
  std::ranges::sort(tree.files);
  return tree;
}

void copy_file(Storage& from_storage, const std::string& from, Storage& to_storage, const std::string& to,
               bool durable) {
  constexpr std::uint64_t kStepBytes = std::uint64_t{8} << 20U;
  const std::unique_ptr<ReadableFile> source = from_storage.open(from);
  const std::uint64_t size = source->status().size;
  PendingFile copy(to_storage, to, size, durable);
  for (std::uint64_t done = 0; done < size; done += kStepBytes) {
    copy.file().write(done, read_range(*source, done, std::min(kStepBytes, size - done)));
  }
  copy.publish();
}

}  // namespace tensorkeep
