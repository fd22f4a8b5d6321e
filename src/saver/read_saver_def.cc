#include <fmt/core.h>

#include "codec/meta_graph.h"
#include "core/errors.h"
#include "folder/file_roles.h"
#include "folder/stored_checkpoint.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {

SaverDef read_saver_def(std::string_view path, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  std::string file(path);
  if (is_folder(*storage, file)) {
    file = join_path(file, "saved_model.pb");
  } else if (const std::optional<StoredCheckpoint> found = examine_checkpoint(*storage, file);
             found && (found->complete() || found->commit_point != file) && !file.ends_with(".pb")) {
    file = save_path_of(file) + ".meta";
  }
  if (file.ends_with("txt") || (!is_file(*storage, file) && is_file(*storage, file + "txt"))) {
    throw UnsupportedError(fmt::format("{}: a graph in text format cannot be read; export it in binary", path));
  }
  constexpr std::uint64_t kLargestMessage = std::uint64_t{1} << 31;
  const std::string bytes = read_file(*storage, file, kLargestMessage);
  const std::optional<SaverDef> found = with_context([&] { return file + ": it is damaged, or is not a graph"; },
                                                     [&] { return format::find_saver_def(bytes); });
  if (!found) {
    throw NotFoundError(fmt::format("{}: it holds no SaverDef", file));
  }
  return *found;
}

}  // namespace tensorkeep::train
