#include "folder/locate.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "codec/state_file.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "folder/archive_contents.h"
#include "folder/file_owner.h"
#include "folder/folder_state.h"
#include "folder/inventory.h"
#include "folder/missing_checkpoint.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/object_graph.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {
namespace {

constexpr std::array<std::string_view, 4> kSavedModelFiles = {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb",
                                                              "keras_metadata.pb"};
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
    const bool is_folder_name = path.ends_with('/');
    if (std::optional<Location> found = is_folder_name ? std::nullopt : find_by_prefix(storage_, path)) {
      return found;
    }
    if (const std::optional<FileStatus> status = storage_.status(path)) {
      return status->is_folder ? from_folder(path, kUsualStateFile) : from_file(path);
    }
    if (std::optional<Location> found = is_folder_name ? std::nullopt : find_owner(storage_, path)) {
      return found;
    }
    // A web server need not admit to a folder whose files it serves.
    return storage_.traits().is_file_system ? std::nullopt : find_in_folder(path, kUsualStateFile);
  }

 private:
  Location from_file(const std::string& path) {
    const FolderFile file = parse_file_name(path);
    const std::string name = base_name(path);
    if (file.role == FileRole::kPlain && driver_by_extension(path) == nullptr) {
      bool is_state_file = false;
      const bool is_checkpoint = test_file(storage_, path, [&](const FileHead& head) {
        is_state_file = name == kUsualStateFile ||
                        (head.mentions("model_checkpoint_path") && format::resembles_state_file(head.bytes));
        const FormatDriver* driver = recognise(head);
        return driver != nullptr && (driver->writer != nullptr || name == kUsualStateFile);
      });
      if (!is_checkpoint && std::ranges::find(kSavedModelFiles, name) != kSavedModelFiles.end()) {
        return from_saved_model(folder_of(path));
      }
      if (!is_checkpoint && is_state_file) {
        return from_folder(folder_of(path), name);
      }
    }
    return or_throw(find_owner(storage_, path), [&] {
      return file.role == FileRole::kShard
                 ? explain_missing_index(file)
                 : fmt::format("{} is a graph with no values. {}", path,
                               explain_missing_checkpoint(storage_, path.substr(0, path.rfind('.'))));
    });
  }

  Location from_saved_model(const std::string& folder) {
    std::optional<Location> found = find_saved_at(storage_, join_path(folder, "variables/variables"));
    if (!found || holds_no_variables(*found)) {
      const std::optional<Location> graph = find_saved_at(storage_, join_path(folder, kSavedModelFiles[0]));
      found = graph && test_file(storage_, graph->path, recognise) ? graph : found;
    }
    return or_throw(std::move(found), [&] {
      return fmt::format("{} is missing: the SavedModel was frozen or has no variables, or only its graph was copied",
                         join_path(folder, "variables/variables.index"));
    });
  }

  /// TensorFlow 2 writes a checkpoint of nothing but the object graph for a SavedModel whose weights are constants.
  bool holds_no_variables(const Location& checkpoint) {
    constexpr std::uint64_t kIndexOfOneEntryBytes = 160;
    const FormatDriver& driver = driver_of(checkpoint.format);
    try {
      if (!driver.has_bare_data() ||
          storage_.status(index_path_of(driver, checkpoint.path)).value_or(FileStatus{}).size > kIndexOfOneEntryBytes) {
        return false;
      }
      const std::unique_ptr<Source> source = driver.open(io_.storage, checkpoint);
      return source->catalogue().tensors().size() == 1 &&
             source->catalogue().tensors()[0].name == train::kObjectGraphKey;
    } catch (const Error&) {
      return false;  // Whoever opens it meets that again.
    }
  }

  Location from_folder(const std::string& folder, std::string_view state_name) {
    return or_throw(find_in_folder(folder, state_name), [&] { return explain_empty_folder(storage_, folder); });
  }

  std::optional<Location> find_in_folder(const std::string& folder, std::string_view state_name) {
    const std::string state_file = join_path(folder, state_name);
    if (!is_file(storage_, state_file) || test_file(storage_, state_file, recognise)) {
      return find_without_state(folder);
    }
    std::optional<Location> found;
    try {
      // A running job may replace the latest just after it is named.
      for (std::optional<std::string> gone; !found;) {
        const std::optional<std::string> latest =
            train::latest_checkpoint(folder, {.io = io_, .latest_filename = std::string(state_name)});
        found = latest ? find_saved_at(storage_, *latest) : find_without_state(folder);
        if (!latest || std::exchange(gone, latest) == latest) {
          break;
        }
      }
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
    const std::vector<Location> all = Inventory(storage_, folder).checkpoints();
    if (all.size() == 1) {
      warn(io_, fmt::format("{}; using {}, the only checkpoint beside it", damage, all[0].path));
      return all[0];
    }
    throw CorruptError(all.empty() ? damage
                                   : fmt::format("{}; repair it with `tensorkeep tidy`, or name one of:{}", damage,
                                                 candidate_lines(paths_of(all))));
  }

  std::optional<Location> find_without_state(const std::string& folder) {
    if (std::optional<Location> bundle = find_by_prefix(storage_, join_path(folder, "variables/variables"))) {
      if (holds_no_variables(*bundle)) {
        warn(io_, fmt::format("the SavedModel has no variables; for the constants of its graph, name {}",
                              join_path(folder, kSavedModelFiles[0])));
      }
      return bundle;
    }
    const Inventory inventory(storage_, folder);
    const std::vector<std::string> all = paths_of(inventory.checkpoints());
    if (all.size() > 1) {
      throw NotFoundError(fmt::format("{}: it has {}, and no state file names any of them; name one of:{}",
                                      folder.empty() ? "." : folder, counted(all.size(), "checkpoint"),
                                      candidate_lines(all)));
    }
    if (all.size() == 1) {
      return or_throw(find_saved_at(storage_, all[0]), [&] { return explain_missing_checkpoint(storage_, all[0]); });
    }
    if (is_file(storage_, join_path(folder, kSavedModelFiles[0]))) {
      return from_saved_model(folder);
    }
    // Where storage cannot list, the name that Hugging Face gives is the one other that is worth a try.
    return inventory.paths().empty() ? find_saved_at(storage_, join_path(folder, "model.safetensors")) : std::nullopt;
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
    found = find_enclosing_archive(storage, std::string(typed));
  }
  if (!found) {
    throw NotFoundError(explain_missing_checkpoint(storage, std::string(typed)));
  }
  return std::move(*found);
}

}  // namespace tensorkeep
