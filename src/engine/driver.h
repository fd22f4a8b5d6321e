#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/read/source.h"
#include "engine/write/write_plan.h"
#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

/// What the rest of tensorkeep may know about a format. Each one is a folder in formats/ and a row in formats/table.cc.
namespace tensorkeep {

/// One checkpoint, found.
struct Location {
  Format format = Format::kV2;
  /// The path that opens it: the V2 prefix, the V1 file or shard pattern, the safetensors index, or its one file.
  std::string path{};
  /// The files to read where no index names them, sorted. For a shard pattern they need not all exist.
  std::vector<std::string> files{};
  /// The state file that was consulted on the way, if any.
  std::string state_file{};
  /// For an archive, the path that was given if it leads on into the archive.
  std::string inside{};
};

/// A file whose format is in question.
struct FileHead {
  static constexpr std::uint64_t kBytes = 4096;

  const std::string& path;
  const ReadableFile& file;
  /// Its first kBytes, or all of a shorter file.
  std::string_view bytes;

  bool mentions(std::string_view text) const { return bytes.find(text) != std::string_view::npos; }
  /// It is empty or starts with zeros, as a file does that was never filled.
  bool is_blank() const { return bytes.find_first_not_of('\0') == std::string_view::npos; }
};

struct ShardName {
  /// The path that was given to the save.
  std::string prefix;
  /// From 0.
  int shard = 0;
  int count = 0;
};

/// What the contents say about a file that is named like a shard. The name alone never justifies deleting it.
enum class ShardOrigin {
  /// No save of ours wrote it.
  kForeign,
  /// It is of use by itself, and anybody may have written it.
  kUnknown,
  /// It has no use apart from the checkpoint at its path, or one of our saves to that path wrote it.
  kThisPath,
};

/// How a format spreads a checkpoint over several files.
struct ShardScheme {
  /// The path of a save and this name the index, whose arrival commits the shards. Empty if there is no index: then the
  /// checkpoint exists once all shards do, and cannot take another's place in one step.
  std::string_view index_suffix{};
  /// A `generation` other than 0 gives the names to use while the usual ones are taken.
  std::string (*shard_path)(std::string_view path, int shard, int count, int generation) = nullptr;
  std::optional<ShardName> (*parse_shard)(std::string_view file) = nullptr;
  /// The checkpoint that a save to `path` made. `count` matters only if there is no index.
  Location (*location)(const std::string& path, int count) = nullptr;
  /// The inverse of `location`. Null if that leaves the path as it is.
  std::optional<ShardName> (*parse_location)(std::string_view path) = nullptr;
  /// Null if shards are bare data, which is of no use apart from its index.
  ShardOrigin (*origin)(const FileHead& shard) = nullptr;

  /// Whether a file is such an index, or what damage has left of one.
  bool (*is_index)(const FileHead& file) = nullptr;
  /// The shards that an index makes live, or with `only_needed` those that hold a tensor.
  /// Throws CorruptError or UnsupportedError if it cannot be read.
  std::vector<std::string> (*read_index)(Storage& storage, const std::string& index, bool only_needed) = nullptr;
  /// If not empty, the index lists its shards by name. Then they may be called anything, and it anything that ends so.
  std::string_view free_index_ending{};
};

/// Makes the shards of one save.
class ShardMaker {
 public:
  virtual ~ShardMaker() = default;

  /// As Storage::create. The file must be closed before it is published. Several threads may call it at once.
  virtual std::unique_ptr<WritableFile> create(int shard, std::uint64_t size) = 0;

  /// As Storage::share, with another checkpoint's file `from`. Returns the shard's path for now, or "" if it cannot be
  /// done. A later `create` replaces the shard.
  virtual std::string share(int shard, const std::string& from) = 0;
};

/// Where a format puts the files of one save. It decides nothing about their names, their order or what they replace.
class Staging : public ShardMaker {
 public:
  /// Gives the bytes of the index, for shards whose names are of that generation.
  using IndexEncoder = std::function<std::string(int generation)>;

  /// Takes the path for a checkpoint of `shards` shards, or with 0 for one that is a single file. Storage is not
  /// touched before this call, so all that can be refused should be refused first.
  virtual void begin(int shards) = 0;

  /// Puts the new checkpoint in the place of the old one, and returns the path that opens it.
  virtual std::string publish(const IndexEncoder& encode_index) = 0;
};

/// What a format can hold, and how it is written.
struct FormatWriter {
  /// The pieces of `plan` have passed check_pieces.
  std::string (*write)(WritePlan plan, Staging& staging) = nullptr;
  /// Why it cannot hold such a tensor, as in "it is string"; empty if it can. Null if it holds anything.
  std::string (*obstacle)(std::string_view name, DType dtype, const Shape& shape) = nullptr;
  /// Whether TensorFlow's checkpoint reader returns this dtype, and not only its restore operations. Null for all.
  bool (*is_loadable)(DType dtype) = nullptr;
  /// Whether it has slices, and so need not join them.
  bool holds_slices = false;
  /// Whether TensorFlow restores objects from it, and so whether a group of processes may write it.
  bool holds_objects = false;
  /// Whether it keeps WriteOptions::metadata.
  bool holds_metadata = false;
  /// Whether it can reuse the files of WriteOptions::base.
  bool reuses_files = false;
};

/// Opens a checkpoint that lies on `contents`.
using ContentsOpener = std::function<std::unique_ptr<Source>(const std::shared_ptr<Storage>& contents)>;

struct FormatDriver {
  using Open = std::unique_ptr<Source> (*)(const std::shared_ptr<Storage>& storage, const Location& location);

  Format format = Format::kV2;
  /// As format_name gives it.
  std::string_view name;
  /// The ending that stands for the format in a destination, and in a file that is too damaged to be recognised.
  std::string_view extension{};

  /// Whether the contents are those of a checkpoint in one file, which may still be damaged further on. Null if the
  /// format always has an index, and bare data beside it. Throws only IoError.
  bool (*recognises)(const FileHead& file) = nullptr;
  /// Whether a file lacks the end without which nothing of it can be read. Null if there is no such end.
  bool (*is_cut_short)(const FileHead& file) = nullptr;

  /// Null for an archive.
  Open open = nullptr;
  /// For an archive: shows it to `open_inside` as a folder of the same name, on a storage that has nothing else. The
  /// result reads as what that returns, and also checks the archive's checksums where the checkpoint has none.
  std::unique_ptr<Source> (*open_archive)(const std::shared_ptr<Storage>& storage, const std::string& path,
                                          const ContentsOpener& open_inside) = nullptr;
  /// For `verify` and `salvage`: opens what `open` would refuse or leave out, and lists that in Source::flaws.
  /// Location::files are then the shards beside the checkpoint that no index names. Null if `open` does as well.
  Open open_remains = nullptr;

  /// Null if it is always one file.
  const ShardScheme* shards = nullptr;
  /// For shards that are each a whole file of a format that is only read: where the index of the file at `path` would
  /// be, or "" if it is not named like a shard.
  std::string (*index_of_shard)(const std::string& path) = nullptr;
  /// Whether the file at `path` answers for a folder only if nothing else does. Null if none is such.
  bool (*is_last_resort)(std::string_view path) = nullptr;
  /// Null if it is only read. Then no save, retention or tidying ever removes one of its files.
  const FormatWriter* writer = nullptr;

  /// Whether its checksums are those of blocks, and cover all values though the pieces have none.
  bool checks_blocks = false;
  /// Whether TensorFlow's savers write it, and so whether it belongs in a state file.
  bool is_tensorflows = false;
  /// Whether it answers for a folder ahead of the formats that are not preferred.
  bool is_preferred = false;

  /// Whether a checkpoint is always an index, and data files that nothing in them ties to it.
  bool has_bare_data() const { return recognises == nullptr; }
};

}  // namespace tensorkeep
