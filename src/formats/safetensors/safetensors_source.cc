#include "formats/safetensors/safetensors_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/limits.h"
#include "core/text.h"
#include "engine/read/raw_reader.h"
#include "formats/safetensors/packed_floats.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

using format::SafetensorsEntry;
using format::SafetensorsIndex;

SafetensorsIndex load_safetensors_index(Storage& storage, const std::string& path, const ReadableFile& file) {
  try {
    if (file.status().size > limits::kSafetensorsHeaderBytes) {
      throw UnsupportedError(fmt::format("an index of {} bytes is past the limit of {}", file.status().size,
                                         limits::kSafetensorsHeaderBytes));
    }
    return format::decode_safetensors_index(read_range(file, 0, file.status().size));
  } catch (const Error& error) {
    rethrow_about_file(storage, path, "", error);
  }
}

bool is_index_file(const std::string& path, const ReadableFile& file) {
  const std::string head = read_range(file, 0, std::min(file.status().size, FileHead::kBytes));
  return format::starts_like_json(head) || (path.ends_with(".json") && !format::starts_like_safetensors(head));
}

/// A sharded model is what its index says. Where the shards say otherwise, that is a flaw, and only the remains of the
/// model include what the index leaves out.
class SafetensorsSource : public Source {
 public:
  SafetensorsSource(const std::shared_ptr<Storage>& storage, const Location& location, bool takes_remains)
      : path_(location.path),
        takes_remains_(takes_remains),
        files_(storage, [this](std::uint32_t shard) { return shard_paths_.at(shard); }),
        numbers_(files_) {
    const std::span<const std::string> loose = takes_remains ? location.files : std::span<const std::string>();
    try {
      read_commit_point();
    } catch (const IoError&) {
      throw;
    } catch (const Error&) {
      if (loose.empty()) {
        throw;
      }
      lacks_shards_ = true;
    }
    if (lacks_shards_) {
      add_loose_shards(loose);
    }
    if (takes_remains) {
      add_unlisted_tensors();
    }
    if (!std::ranges::is_sorted(entries_, {}, name_of)) {
      std::ranges::stable_sort(entries_, {}, name_of);
    }
    catalogue_.reserve(entries_.size());
    for (auto first = entries_.begin(); first != entries_.end();) {
      const auto end =
          std::find_if(first, entries_.end(), [&](const auto& e) { return name_of(e) != name_of(*first); });
      add_tensor({std::exchange(first, end), end});
    }
    entries_ = std::vector<SafetensorsEntry>();
    unlisted_ = std::vector<SafetensorsEntry>();
  }

  bool has_index() const { return has_index_; }
  const format::Catalogue& catalogue() const override { return catalogue_; }
  const FileTable& files() const override { return files_; }
  bool stores_plain_numbers() const override { return !has_packed_; }
  std::vector<Problem> flaws() const override { return flaws_; }
  std::map<std::string, std::string> metadata() const override { return metadata_; }

  bool replaced() const override {
    return opened_ ? !has_version(files_.storage(), path_, opened_->status().version) : files_.any_replaced();
  }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    if (!has_packed_) {
      numbers_.read(reads, options, progress);
      return;
    }
    std::vector<PieceRead> plain;
    std::vector<const PieceRead*> packed;
    for (const PieceRead& read : reads) {
      if (packed_bits(read.tensor->dtype) == 0) {
        plain.push_back(read);
      } else {
        packed.push_back(&read);
      }
    }
    numbers_.read(plain, options, progress);
    parallel_for(packed.size(), thread_count(options.io.threads), [&](std::size_t index, Scratch& /*scratch*/) {
      read_packed(numbers_, *packed[index], options, progress);
    });
  }

 private:
  static const std::string& name_of(const SafetensorsEntry& entry) { return entry.info.name; }

  void read_commit_point() {
    if (!path_.ends_with(kSafetensorsExtension)) {
      opened_ = files_.storage().open(path_);
      has_index_ = is_index_file(path_, *opened_);
    }
    if (has_index_) {
      const SafetensorsIndex index = load_safetensors_index(files_.storage(), path_, *opened_);
      for (const SafetensorsIndex::Shard& shard : index.shards) {
        add_named_shard(shard);
      }
      check_shard_count();
      return;
    }
    shard_paths_ = {path_};
    opened_ = files_.open(0);
    entries_ = read_shard(0).entries;
    if (const std::optional<ShardName> name = parse_safetensors_shard(path_); name && name->count > 1) {
      lacks_shards_ = true;
      flaws_.push_back({Problem::Kind::kMissingFile, path_,
                        fmt::format("it is named like shard {} of {}, but no index beside it lists it, so it is "
                                    "probably only a part of its model",
                                    name->shard + 1, name->count),
                        "get the model's index, or join the shards that are here with `tensorkeep salvage`"});
    }
  }

  /// The names of the shards may say that there are more than the index has.
  void check_shard_count() {
    const std::optional<ShardName> name =
        shard_paths_.empty() ? std::nullopt : parse_safetensors_shard(shard_paths_[0]);
    if (name && std::cmp_less(shard_paths_.size(), name->count)) {
      lacks_shards_ = true;
      flaws_.push_back({Problem::Kind::kMixedSaves, path_,
                        fmt::format("it names {}, but going by their names the model has {}",
                                    counted(shard_paths_.size(), "shard"), name->count),
                        "get the whole index, or join the shards that are here with `tensorkeep salvage`"});
    }
  }

  std::uint32_t number_shard(std::string path) {
    shard_paths_.push_back(std::move(path));
    return static_cast<std::uint32_t>(shard_paths_.size() - 1);
  }

  /// A shard that is missing or damaged costs only its own tensors.
  void add_named_shard(const SafetensorsIndex::Shard& shard) {
    const std::uint32_t number = number_shard(join_path(folder_of(path_), shard.file));
    format::SafetensorsHeader header;
    std::exception_ptr defect;
    try {
      header = read_shard(number, shard.header_crc);
    } catch (const IoError&) {
      throw;
    } catch (const Error& error) {
      defect = std::current_exception();
      lacks_shards_ = lacks_shards_ || dynamic_cast<const NotFoundError*>(&error) != nullptr;
    }
    if (shard.header_crc) {
      indexed_crcs_.insert(*shard.header_crc);
    }
    for (const std::string& name : shard.tensors) {
      if (!std::ranges::binary_search(header.entries, name, {}, name_of)) {
        defect = defect ? defect : absent_from(number);
        entries_.push_back({{name, DType{}}, {.file = kNoShard}, defect});
      }
    }
    std::vector<std::string> unlisted;
    for (SafetensorsEntry& entry : header.entries) {
      if (std::ranges::binary_search(shard.tensors, name_of(entry))) {
        entries_.push_back(std::move(entry));
      } else {
        unlisted.push_back(quote(name_of(entry)));
        unlisted_.push_back(std::move(entry));
      }
    }
    if (!unlisted.empty()) {
      flaws_.push_back(
          {Problem::Kind::kMixedSaves, shard_paths_[number],
           listed_briefly("the index does not list these tensors of it, so loads leave them out:", unlisted),
           "get the index that goes with these shards, or keep every tensor with `tensorkeep salvage`"});
    }
  }

  std::set<std::string> names_found() const {
    std::set<std::string> found;
    for (const SafetensorsEntry& entry : entries_) {
      if (entry.piece.file != kNoShard) {
        found.insert(name_of(entry));
      }
    }
    return found;
  }

  /// Where the index has chosen another shard's copy, that one stands.
  void add_unlisted_tensors() {
    const std::set<std::string> found = unlisted_.empty() ? std::set<std::string>() : names_found();
    std::ranges::copy_if(unlisted_, std::back_inserter(entries_),
                         [&](const SafetensorsEntry& entry) { return !found.contains(name_of(entry)); });
  }

  /// Shards that no index names stand in for missing ones, unless they are evidently of another save.
  void add_loose_shards(std::span<const std::string> paths) {
    const std::set<std::string> found = names_found();
    std::vector<std::string> used;
    for (const std::string& path : paths) {
      format::defect_of([&] {
        format::SafetensorsHeader header = read_shard(number_shard(path));
        const auto is_found = [&](const SafetensorsEntry& entry) { return found.contains(name_of(entry)); };
        if (std::ranges::none_of(header.entries, is_found) &&
            (indexed_crcs_.empty() || (header.header_crc && indexed_crcs_.contains(*header.header_crc)))) {
          std::ranges::move(header.entries, std::back_inserter(entries_));
          used.push_back(base_name(path));
        }
      });
    }
    if (has_index_ && !used.empty()) {
      flaws_.push_back(
          {Problem::Kind::kMixedSaves, path_,
           listed_briefly("the index does not name these shards beside it, which hold what it lacks:", used),
           "get the index that goes with them, rename them, or join them with `tensorkeep salvage`"});
    }
  }

  /// `namesakes` are all that the index and the shards say of one name.
  void add_tensor(std::span<SafetensorsEntry> namesakes) {
    std::ranges::sort(namesakes, {}, [](const SafetensorsEntry& entry) { return entry.piece.file; });
    SafetensorsEntry& entry = namesakes[0];
    if (namesakes.size() > 1 && namesakes[1].piece.file != kNoShard) {
      entry.defect = std::make_exception_ptr(
          CorruptError(fmt::format("both {} and {} hold it, and no index chooses", shard_paths_[entry.piece.file],
                                   shard_paths_[namesakes[1].piece.file])));
    }
    if (entry.defect) {
      catalogue_.add_unreadable(std::move(entry.info), entry.defect);
    } else {
      has_packed_ |= packed_bits(entry.info.dtype) != 0;
      catalogue_.add(std::move(entry.info), {&entry.piece, 1});
    }
  }

  std::exception_ptr absent_from(std::uint32_t shard) const {
    return std::make_exception_ptr(CorruptError(fmt::format(
        "the index puts it in {}, which does not have it; the two may be from different saves", shard_paths_[shard])));
  }

  format::SafetensorsHeader read_shard(std::uint32_t shard, std::optional<std::uint32_t> expected_crc = {}) {
    try {
      const std::shared_ptr<const ReadableFile> file = files_.open(shard);
      format::SafetensorsHeader header = format::read_safetensors_header(file->status().size, ranges_of(*file));
      if (expected_crc && header.header_crc && header.header_crc != expected_crc) {
        throw CorruptError("it is from another save than the index");
      }
      if (header.surplus_bytes != 0) {
        std::string surplus =
            fmt::format("it goes on for {} after its last tensor", counted(header.surplus_bytes, "byte"));
        if (!takes_remains_) {
          throw CorruptError(surplus);
        }
        flaws_.push_back({Problem::Kind::kDamaged, shard_paths_[shard], std::move(surplus),
                          "copy or download it again, or write a clean copy with `tensorkeep salvage`"});
      }
      metadata_.merge(header.metadata);
      for (SafetensorsEntry& entry : header.entries) {
        entry.piece.file = shard;
      }
      return header;
    } catch (const Error& error) {
      files_.rethrow_about(shard, "", error);
    }
  }

  static constexpr std::uint32_t kNoShard = UINT32_MAX;

  std::string path_;
  bool takes_remains_;
  std::vector<std::string> shard_paths_;
  FileTable files_;
  /// The file at `path_`, kept open so that no later one can get its inode, and with it perhaps its version.
  std::shared_ptr<const ReadableFile> opened_;
  bool has_index_ = false;
  format::Catalogue catalogue_;
  /// Where shards disagree about a key, the first stands.
  std::map<std::string, std::string> metadata_;
  bool has_packed_ = false;
  std::vector<Problem> flaws_;
  RawReader numbers_;

  /// These serve only while it is being opened.
  std::vector<SafetensorsEntry> entries_;
  std::vector<SafetensorsEntry> unlisted_;
  std::set<std::uint32_t> indexed_crcs_;
  bool lacks_shards_ = false;
};

}  // namespace

std::unique_ptr<Source> open_safetensors(const std::shared_ptr<Storage>& storage, const Location& location) {
  // A save may commit between the opening of the index and that of a shard.
  constexpr int kAttempts = 16;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    auto source = std::make_unique<SafetensorsSource>(storage, location, false);
    if (!source->has_index() || !source->replaced()) {
      return source;
    }
  }
  throw NotFoundError(fmt::format("{}: the checkpoint was replaced each time that it was opened", location.path));
}

std::unique_ptr<Source> open_safetensors_remains(const std::shared_ptr<Storage>& storage, const Location& location) {
  return std::make_unique<SafetensorsSource>(storage, location, true);
}

}  // namespace tensorkeep
