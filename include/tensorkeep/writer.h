#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tensorkeep/collective.h"
#include "tensorkeep/error.h"
#include "tensorkeep/options.h"
#include "tensorkeep/tensor.h"

namespace tensorkeep {

struct WriteOptions {
  IoOptions io{};

  Format format = Format::kV2;

  /// How many data files to spread the tensors over. 0 means as few as the placements and `max_shard_bytes` allow; for
  /// V1 with nothing placed, that is the one file without a shard suffix.
  int shards = 0;

  /// If not 0, data files are filled in turn up to this size, and a larger tensor is stored in slices where the
  /// format's own readers can join its dtype. It excludes `shards` and Placement::shard.
  std::uint64_t max_shard_bytes = 0;

  /// Sync files and folders, so that a save that has returned survives a power loss. False skips the syncs: the save is
  /// still atomic if the process is killed, but not if the machine goes down.
  bool durable = true;

  /// Accept slices that leave a part of their tensor unstored. Reading that part is an error, so by default they are
  /// refused. A group always refuses them.
  bool allow_holes = false;

  /// If set, all its ranks write one V2 checkpoint together: each adds what it holds, and all call `commit`.
  std::shared_ptr<Collective> group{};

  /// Text to store beside the tensors, which only safetensors can. Keys that start with "tensorkeep." are reserved.
  std::map<std::string, std::string> metadata{};

  /// An older V2 checkpoint, as for Reader::open. Its data files are reused as far as they hold what is being saved,
  /// and become read-only. The new checkpoint is whole all the same. It excludes `shards` and Placement::shard.
  /// Nothing is reused of a pinned one. `commit` throws NotFoundError if there is none.
  std::string base{};

  /// For a caller that chooses each `base` itself, as a manager does. The save records what has to be known to build on
  /// it even if it has no `base`; and `base` is then a prefix, which is not checked for pins and may be gone.
  bool incremental = false;
};

/// Where a value goes. The default is a whole tensor, in whichever shard keeps the sizes even.
struct Placement {
  /// The larger tensor that the value is a slice of.
  ShapeAndSlice part_of{};
  /// The data file to hold it, from 0.
  std::optional<int> shard{};
};

/// A value that is produced while it is written, a few megabytes at a time, and so may be larger than memory.
struct StreamedTensor {
  DType dtype = DType::kFloat32;
  Shape shape{};
  /// Fills the dense `out` with the box `part` of the value; every extent is explicit. It is called during `commit`, in
  /// any order and from several threads at once, and must give the same values if asked twice.
  std::function<void(const Slice& part, const MutableTensorView& out)> produce{};
  /// About how many bytes of the value to ask for at once; 0 leaves it to the Writer. Raise it where each call has a
  /// high fixed cost, at the price of memory and of fewer calls at a time.
  std::uint64_t batch_bytes = 0;
  /// For strings and variants, about how many bytes they hold in all, so that batches can be sized.
  std::uint64_t string_bytes = 0;
};

/// Writes one checkpoint: `add` describes its tensors, and `commit` writes and publishes them all at once.
/// Storage is not touched before `commit`. One thread at a time may use a Writer.
class Writer {
 public:
  /// `path` is the prefix, or for safetensors and npz the file. Missing folders are made by `commit`.
  /// Throws InvalidArgumentError if `path` names no file or the options contradict each other.
  explicit Writer(std::string path, WriteOptions options = {});
  ~Writer();
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;

  /// Adds a value, whose memory is borrowed and must stay valid until `commit` returns. Values are stored in the order
  /// added. Throws InvalidArgumentError if the name is empty or the value does not fit its placement. In a group,
  /// `commit` throws it instead, on every rank.
  void add(std::string name, TensorView value, Placement placement = {});
  void add(std::string name, StreamedTensor value, Placement placement = {});

  /// Makes `commit` throw `reason` and write nothing. A rank that cannot go on calls this and then `commit`, so that
  /// the rest of its group fails too instead of waiting for it.
  void fail(std::exception_ptr reason);

  /// Writes everything and replaces any checkpoint at the path in one step: whatever fails, the old checkpoint or the
  /// new one is whole, and after a return it is the new one. Returns the path that opens it, which differs from the
  /// given one for sharded V1 (a pattern) and sharded safetensors (the index).
  ///
  /// Throws, before writing, InvalidArgumentError for a repeated name or slices that overlap, disagree or leave a hole,
  /// and UnsupportedError for what the format cannot hold. Throws IoError if storage fails or another save to this path
  /// is running. A Writer commits once: later calls repeat the first failure, or throw InvalidArgumentError.
  std::string commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep
