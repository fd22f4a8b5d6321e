#include "tools/repair/verifier.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "folder/locate.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/object_graph.h"
#include "tools/repair/mended_storage.h"
#include "tools/repair/renamed_files.h"

namespace tensorkeep {
namespace {

const format::Catalogue& catalogue_of(const Reader& reader) { return OpenCheckpoint::of(reader).source().catalogue(); }

/// The Error that `action` throws, if any.
template <typename Action>
std::optional<Error> error_from(const Action& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

std::string commit_point_of(const Location& location) {
  const FormatDriver& driver = driver_of(location.format);
  return driver.has_bare_data()   ? index_path_of(driver, location.path)
         : location.files.empty() ? location.path
                                  : location.files[0];
}

void make_problem_printable(Problem& problem) {
  problem.description = Error(problem.description).what();
  std::ranges::sort(problem.tensors);
  problem.tensors.erase(std::unique(problem.tensors.begin(), problem.tensors.end()), problem.tensors.end());
}

}  // namespace

Verifier::Verifier(std::string_view path, IoOptions io) : io_(std::move(io)), storage_(storage_for(path, io_)) {
  location_ = locate_newest(path);
  report_.path = location_.path;
  report_.format = location_.format;
  version_ = storage_->status(commit_point_of(location_)).value_or(FileStatus{}).version;
  open(location_);
}

bool Verifier::is_overtaken(int look) const {
  constexpr int kMostLooks = 16;
  const std::string version = storage_->status(commit_point_of(location_)).value_or(FileStatus{}).version;
  return (state_ && state_->is_overtaken(*storage_, look)) || (look < kMostLooks && version != version_);
}

const Inventory& Verifier::inventory() {
  return inventory_ ? *inventory_ : inventory_.emplace(*storage_, folder_of(location_.path));
}

Location Verifier::locate_newest(std::string_view path) {
  // Opening a folder falls back on an older checkpoint and warns. Here the reason for that is the thing to report.
  std::vector<std::string> warnings;
  IoOptions quiet = io_;
  quiet.warn = [&](const std::string& message) { warnings.push_back(message); };
  Location location = locate(*storage_, path, quiet);
  if (!location.state_file.empty()) {
    state_ = read_folder_state(*storage_, folder_of(location.state_file), base_name(location.state_file));
  }
  constexpr const char* kRepair = "repair it with `tensorkeep tidy FOLDER --apply`";
  if (state_ && state_->condition == FolderState::Condition::kDamaged) {
    report_.problems.push_back(
        {Problem::Kind::kStateFile, state_->path, cause_without_path(Error(state_->trouble), state_->path), kRepair});
    return location;
  }
  if (!state_ || !state_->parses() || save_path_of(state_->newest.path) == save_path_of(location.path)) {
    std::ranges::for_each(warnings, [&](const std::string& message) { warn(io_, message); });
    return location;
  }
  const std::optional<StoredCheckpoint> newest = examine_checkpoint(*storage_, state_->newest.path);
  if (!newest) {
    report_.problems.push_back({Problem::Kind::kStateFile, state_->path,
                                fmt::format("its newest checkpoint, {}, is gone", state_->newest.path), kRepair});
  } else if (!newest->complete() && !state_->is_overtaken(*storage_, 1)) {
    warn(io_, fmt::format("the newest checkpoint is not whole, so loading the folder gives {}", location.path));
  }
  return newest ? newest->location : location;
}

ReadOptions Verifier::read_options() {
  IoOptions io = io_;
  io.progress = [this](std::uint64_t done, std::uint64_t) {
    if (io_.progress && total_bytes_ != 0) {
      io_.progress(std::min(done_bytes_ + done, total_bytes_), total_bytes_);
    }
  };
  return {.io = std::move(io)};
}

Reader Verifier::open_exactly(const std::shared_ptr<Storage>& storage, Location location) {
  return OpenCheckpoint::open(storage, std::move(location), read_options());
}

void Verifier::open(Location location) {
  const FormatDriver& driver = driver_of(location.format);
  try {
    reader_ = open_exactly(storage_, location);
    report_.path = reader_->path();
    report_.format = reader_->format();
  } catch (const Error& error) {
    // A sound archive may hold no checkpoint, or several.
    if (driver.open_archive != nullptr && dynamic_cast<const NotFoundError*>(&error) != nullptr) {
      throw;
    }
    if (driver.checks_blocks) {
      open_file_by_file(std::move(location));
      return;
    }
    report_.problems.push_back(judge_unopened_file(*storage_, commit_point_of(location), driver, error));
    // What befell an index has often befallen its bare data too.
    for (const FolderFile& file :
         driver.has_bare_data() ? inventory().at(location.path).files : std::vector<FolderFile>()) {
      if (std::optional<Problem> problem =
              file.role == FileRole::kShard ? judge_foreign_file(*storage_, file.path) : std::nullopt) {
        report_.problems.push_back(std::move(*problem));
      }
    }
  }
  const Source* source = reader_ ? &OpenCheckpoint::of(*reader_).source() : nullptr;
  const auto is_unknown = [](const TensorInfo& tensor) { return tensor.dtype == DType{}; };
  if (driver.open_remains != nullptr &&
      (source == nullptr || !source->flaws().empty() || std::ranges::any_of(reader_->tensors(), is_unknown))) {
    open_remains(std::move(location));
  }
  const std::size_t unopened = report_.problems.size();
  for (Problem& flaw : reader_ ? OpenCheckpoint::of(*reader_).source().flaws() : std::vector<Problem>()) {
    if (source != nullptr || flaw.file != report_.problems[unopened - 1].file) {
      report_.problems.push_back(std::move(flaw));
    }
  }
}

void Verifier::open_remains(Location location) {
  const FormatDriver& driver = driver_of(location.format);
  const FolderFile own = parse_file_name(location.path);
  for (const FolderFile& file :
       own.role == FileRole::kPlain ? std::vector<FolderFile>() : inventory().at(own.save_path).files) {
    const bool is_of_same_save =
        own.role != FileRole::kShard || (file.count == own.count && base_name(file.path) != base_name(own.path));
    if (file.role == FileRole::kShard && file.driver == &driver && is_of_same_save &&
        inventory().indexes_naming(file.path).empty()) {
      location.files.push_back(file.path);
    }
  }
  error_from(
      [&] { reader_ = OpenCheckpoint::open_with(driver.open_remains(storage_, location), location, read_options()); });
}

/// For a format of checksummed blocks, each of whose files can be read by itself.
void Verifier::open_file_by_file(Location location) {
  std::map<std::string, format::RecoveredTable> mended;
  std::vector<std::string> usable;
  for (const std::string& path : location.files.empty() ? std::vector{location.path} : location.files) {
    const Location alone{location.format, path, {path}};
    try {
      open_exactly(storage_, alone);
      usable.push_back(path);
      continue;
    } catch (const Error& error) {
      report_.problems.push_back(judge_unopened_file(*storage_, path, driver_of(location.format), error));
    }
    // Its blocks have checksums of their own, so those before the damage are as good as ever.
    error_from([&] {
      const std::unique_ptr<ReadableFile> file = storage_->open(path);
      if (const std::optional<format::RecoveredTable> table =
              format::recover_table(file->status().size, ranges_of(*file))) {
        const Reader remains = open_exactly(mended_storage(storage_, {{path, *table}}), alone);
        Problem& problem = report_.problems.back();
        std::uint64_t needed = table->kept;
        for (std::size_t tensor = 0; tensor < remains.tensors().size(); ++tensor) {
          if (error_from([&] { catalogue_of(remains).pieces(tensor); })) {
            problem.tensors.push_back(remains.tensors()[tensor].name);
            needed += remains.tensors()[tensor].bytes;
          }
        }
        if (problem.kind == Problem::Kind::kCutShort && needed > file->status().size) {
          problem.description += fmt::format("; about {} bytes are needed", needed);
        }
        mended.emplace(path, *table);
        usable.push_back(path);
      }
    });
  }
  if (!usable.empty()) {
    location.files = std::move(usable);
    reader_ = open_exactly(mended_storage(storage_, std::move(mended)), std::move(location));
  }
}

Verification Verifier::check() {
  if (reader_) {
    check_extents();
    check_checksums();
    report_.tensors = reader_->tensors().size();
  }
  for (auto& [shard, evidence] : files_) {
    if (!evidence.size) {
      evidence.file_of_other_save = data_file_of_another_count(inventory(), evidence.path);
    }
    // The members of an archive are on a storage of their own.
    Storage& storage = OpenCheckpoint::of(*reader_).source().files().storage();
    std::ranges::move(judge_data_file(storage, driver_of(report_.format), std::move(evidence)),
                      std::back_inserter(report_.problems));
  }
  for (auto& [cause, names] : unreadable_) {
    report_.problems.push_back(
        {Problem::Kind::kUnreadableTensor, report_.path, cause, or_salvage("get a complete copy"), std::move(names)});
  }
  for (const TensorInfo* tensor : intact_tensors()) {
    ++report_.intact;
    report_.intact_bytes += tensor->bytes;
    const Source& source = OpenCheckpoint::of(*reader_).source();
    const std::span<const format::Piece> pieces = source.catalogue().pieces(tensor - reader_->tensors().data());
    const bool is_checked = driver_of(report_.format).checks_blocks || driver_of(report_.format).has_bare_data() ||
                            pieces[0].checksums.whole || source.has_outer_checksum(pieces[0]);
    report_.unchecked += is_checked ? 0 : 1;
  }
  if (!report_.problems.empty()) {
    explain_renamed_files(storage_, inventory(), location_, report_.problems);
  }
  check_object_graph();
  for (Problem& problem : report_.problems) {
    make_problem_printable(problem);
    if (report_.intact == 0 && problem.next_step.ends_with(kOrSalvage)) {
      problem.next_step.resize(problem.next_step.size() - kOrSalvage.size());
    }
  }
  mention_older_checkpoints();
  return std::move(report_);
}

/// Damage to a run's newest checkpoint may need no repair at all. It is said once, after the last such problem.
void Verifier::mention_older_checkpoints() {
  const auto is_damage = [](const Problem& problem) {
    return problem.kind != Problem::Kind::kStateFile && problem.kind != Problem::Kind::kUnreadableTensor;
  };
  const auto is_other = [&](const StateEntry& entry) {
    return save_path_of(entry.path) != save_path_of(location_.path) &&
           examine_checkpoint(*storage_, entry.path).has_value();
  };
  const auto last = std::find_if(report_.problems.rbegin(), report_.problems.rend(), is_damage);
  if (last != report_.problems.rend() && state_ && state_->parses() &&
      std::ranges::any_of(state_->entries(), is_other)) {
    last->next_step +=
        ". The run has older checkpoints, not verified here, and a CheckpointManager resumes from the newest whole one";
  }
}

std::vector<const TensorInfo*> Verifier::intact_tensors() const {
  std::vector<const TensorInfo*> tensors;
  for (std::size_t tensor = 0; tensor < intact_.size(); ++tensor) {
    if (intact_[tensor]) {
      tensors.push_back(&reader_->tensors()[tensor]);
    }
  }
  return tensors;
}

void Verifier::check_object_graph() {
  const TensorInfo* stored = reader_ ? reader_->find(train::kObjectGraphKey) : nullptr;
  if (stored == nullptr || !intact_[stored - reader_->tensors().data()]) {
    return;
  }
  Problem problem{Problem::Kind::kUnreadableTensor, report_.path,
                  "its object graph names tensors that it does not hold, so restoring their objects will fail",
                  "get a complete copy, or restore into objects that leave them out"};
  const std::optional<Error> damage = error_from([&] {
    const train::ObjectGraph graph = train::read_object_graph(*reader_).value();
    for (const train::NodeId node : graph.order()) {
      for (const train::ObjectNode::Attribute& attribute : graph.nodes()[node].attributes) {
        if (train::tensors_of(*reader_, attribute).empty()) {
          problem.tensors.push_back(attribute.key);
        }
      }
    }
  });
  if (damage) {
    report_.problems.push_back({Problem::Kind::kDamaged, report_.path, cause_without_path(*damage, report_.path),
                                "get another copy; the tensors can still be read by their keys"});
  } else if (!problem.tensors.empty()) {
    report_.problems.push_back(std::move(problem));
  }
}

void Verifier::check_extents() {
  const FileTable& table = OpenCheckpoint::of(*reader_).source().files();
  intact_.assign(reader_->tensors().size(), true);
  for (std::size_t tensor = 0; tensor < intact_.size(); ++tensor) {
    std::span<const format::Piece> pieces;
    if (const std::optional<Error> error = error_from([&] { pieces = catalogue_of(*reader_).pieces(tensor); })) {
      note_unreadable(tensor, *error);
    }
    for (const format::Piece& piece : pieces) {
      const auto [entry, is_new] = files_.try_emplace(piece.file);
      FileEvidence& file = entry->second;
      if (is_new) {
        file.path = table.path(piece.file);
        // A file that the reader holds is as good as ever, though retention may have taken its name.
        if (error_from([&] { file.size = table.open(piece.file)->status().size; })) {
          const std::optional<FileStatus> status = table.storage().status(file.path);
          file.size = status && !status->is_folder ? std::optional(status->size) : std::nullopt;
        }
      }
      // Both are below 2^63, so the sum cannot wrap.
      const std::uint64_t end = piece.offset + piece.size;
      file.needed = std::max(file.needed, end);
      if (file.size && end <= *file.size) {
        file.present_bytes += piece.size;
      } else {
        file.beyond_the_end.push_back(reader_->tensors()[tensor].name);
        intact_[tensor] = false;
      }
    }
  }
}

void Verifier::check_checksums() {
  // Large enough to keep every thread busy, and small enough that reading a bad batch twice costs little.
  constexpr std::uint64_t kBatchBytes = std::uint64_t{256} << 20U;
  constexpr std::size_t kBatchTensors = 8192;
  const std::span<const TensorInfo> tensors = reader_->tensors();
  std::vector<std::size_t> order;
  for (const TensorInfo* tensor : intact_tensors()) {
    order.push_back(tensor - tensors.data());
    total_bytes_ += tensor->bytes;
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t tensor) {
    const std::span<const format::Piece> pieces = catalogue_of(*reader_).pieces(tensor);
    return pieces.empty() ? std::pair(0U, std::uint64_t{0}) : std::pair(pieces[0].file, pieces[0].offset);
  });
  for (std::span<const std::size_t> rest = order; !rest.empty();) {
    std::uint64_t bytes = tensors[rest[0]].bytes;
    std::size_t count = 1;
    for (; count < std::min(rest.size(), kBatchTensors) && bytes + tensors[rest[count]].bytes <= kBatchBytes; ++count) {
      bytes += tensors[rest[count]].bytes;
    }
    check_batch(rest.first(count));
    done_bytes_ += bytes;
    rest = rest.subspan(count);
  }
  total_bytes_ = 0;
}

void Verifier::check_batch(std::span<const std::size_t> tensors) {
  std::vector<ReadRequest> requests;
  for (const std::size_t tensor : tensors) {
    requests.push_back({reader_->tensors()[tensor].name});
  }
  if (!error_from([&] { reader_->check(requests); })) {
    return;
  }
  if (reader_->replaced()) {
    throw NotFoundError(report_.path + ": the checkpoint was replaced or removed while it was examined; try again");
  }
  std::ranges::for_each(tensors, [&](std::size_t tensor) { blame_pieces(tensor); });
}

void Verifier::blame_pieces(std::size_t tensor) {
  const TensorInfo& info = reader_->tensors()[tensor];
  const auto require_whole = [&] { SliceMap(info).covering(whole_box(info.shape)); };
  if (const std::optional<Error> error = info.slices.empty() ? std::nullopt : error_from(require_whole)) {
    note_unreadable(tensor, *error);
    return;
  }
  const std::span<const format::Piece> pieces = catalogue_of(*reader_).pieces(tensor);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const ReadRequest piece{info.name, info.slices.empty() ? Slice() : info.slices[index]};
    try {
      reader_->check({&piece, 1});
    } catch (const Error& error) {
      FileEvidence& file = files_.at(pieces[index].file);
      if (file.failed.empty()) {
        file.first_failure = cause_without_path(error, file.path);
        file.storage_failed = dynamic_cast<const IoError*>(&error) != nullptr;
      }
      file.failed.push_back(info.name);
      file.failed_pieces.push_back(&pieces[index]);
      intact_[tensor] = false;
    }
  }
}

void Verifier::note_unreadable(std::size_t tensor, const Error& error) {
  intact_[tensor] = false;
  const std::string& name = reader_->tensors()[tensor].name;
  // What a cut V1 file has lost is known already.
  const auto explains = [&](const Problem& problem) { return std::ranges::binary_search(problem.tensors, name); };
  if (std::ranges::none_of(report_.problems, explains)) {
    unreadable_[error.what()].push_back(name);
  }
}

}  // namespace tensorkeep
