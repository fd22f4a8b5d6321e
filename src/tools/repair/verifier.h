#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "folder/folder_state.h"
#include "tensorkeep/reader.h"
#include "tensorkeep/repair.h"
#include "tools/repair/problem_causes.h"

namespace tensorkeep {

/// A checkpoint that may be damaged in any way, opened as far as it can be. `verify` and `salvage` are made of this.
class Verifier {
 public:
  /// Finds the checkpoint and reads its index. Throws only if there is none to examine.
  Verifier(std::string_view path, IoOptions io);
  Verifier(const Verifier&) = delete;
  Verifier& operator=(const Verifier&) = delete;
  ~Verifier() = default;

  /// Null if nothing could be listed. Valid as long as this object.
  const Reader* reader() const { return reader_ ? &*reader_ : nullptr; }

  /// Reads all data. Call it once.
  Verification check();

  /// After `check`: those of the reader's tensors that can be read.
  std::vector<const TensorInfo*> intact_tensors() const;

  /// After `check`: whether a save or a deletion has moved on meanwhile, so that what is missing may be no fault.
  bool is_overtaken(int look) const;

 private:
  const Inventory& inventory();
  Location locate_newest(std::string_view path);
  void open(Location location);
  void open_file_by_file(Location location);
  void open_remains(Location location);
  ReadOptions read_options();
  Reader open_exactly(const std::shared_ptr<Storage>& storage, Location location);

  void mention_older_checkpoints();
  void check_object_graph();
  void check_extents();
  void check_checksums();
  void check_batch(std::span<const std::size_t> tensors);
  void blame_pieces(std::size_t tensor);
  void note_unreadable(std::size_t tensor, const Error& error);

  IoOptions io_;
  std::shared_ptr<Storage> storage_;
  Location location_;
  /// The state file that led to it, and the version of its commit point.
  std::optional<FolderState> state_;
  std::string version_;
  std::optional<Inventory> inventory_;
  std::optional<Reader> reader_;
  Verification report_;
  std::vector<bool> intact_;
  std::map<std::uint32_t, FileEvidence> files_;
  /// The names of the tensors that no file's bytes are to blame for, by cause.
  std::map<std::string, std::vector<std::string>> unreadable_;
  /// While checksums are read, the progress before the current batch; otherwise a total of 0.
  std::uint64_t done_bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace tensorkeep
