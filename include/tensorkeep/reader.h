#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"
#include "tensorkeep/tensor.h"

namespace tensorkeep {

/// What an index says about one tensor.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kFloat32;
  /// The full shape, also when it is stored in slices.
  Shape shape{};
  /// The stored slices as the file spells them; none if it is stored whole.
  std::vector<Slice> slices{};
  /// The size of the values: elements × element size, or for strings and variants about what they take on disk.
  std::uint64_t bytes = 0;
};

struct ReadOptions {
  IoOptions io{};

  /// TensorFlow stores one checksum for a whole piece, so the first partial read of a piece that it wrote has to stream
  /// all of it. False reads only the part asked for, **unchecked**. Whole reads, and large pieces that tensorkeep
  /// wrote, are checked either way.
  bool verify_partial_reads = true;
};

/// One item of a read of many tensors.
struct ReadRequest {
  /// Borrowed until the call returns.
  std::string_view name;
  Slice slice{};
};

/// Read-only elements, valid as long as any copy of `owner` lives.
struct MappedTensor {
  TensorView view{};
  std::shared_ptr<const void> owner{};
};

/// A checkpoint of any format, opened for reading. Copies share the open checkpoint, and any number of threads may
/// use them at once.
///
/// Every read checks stored checksums before it returns. Reads throw NotFoundError for an unknown name or a missing
/// file, InvalidArgumentError for a slice outside the tensor, CorruptError for damage or for a part that was never
/// stored, UnsupportedError for an unknown dtype, and IoError if storage fails.
///
/// If the checkpoint is overwritten or removed meanwhile, a Reader goes on returning the values that it opened, or
/// throws a NotFoundError that says what happened. It never returns a mix.
class Reader {
 public:
  /// Opens `path` and validates its index; tensor data is not read yet. `path` is a prefix, any one file of a
  /// checkpoint, a V1 shard pattern, a training folder (meaning its latest checkpoint) or a SavedModel.
  /// Throws NotFoundError if no checkpoint is there, CorruptError if its index is damaged.
  static Reader open(std::string_view path, const ReadOptions& options = {});

  Format format() const;

  /// The prefix, file or pattern that the path given to `open` led to.
  const std::string& path() const;

  /// Every tensor, sorted by name as bytes. Valid as long as any copy of this Reader lives.
  std::span<const TensorInfo> tensors() const;

  /// The tensor `name`, or null.
  const TensorInfo* find(std::string_view name) const;

  /// The tensor `name`. Throws a NotFoundError that suggests near names.
  const TensorInfo& info(std::string_view name) const;

  /// The tensor `name`, or a box of it, joined from however many pieces it is stored in.
  Tensor read(std::string_view name, const Slice& slice = {}) const;

  /// Like read, into the caller's memory. After a throw the contents of `out` are unspecified.
  /// Throws MismatchError, before touching `out`, if it differs in dtype or shape.
  void read_into(std::string_view name, const MutableTensorView& out, const Slice& slice = {}) const;

  /// One tensor per request, in order. Much faster than a loop: small neighbours are read together.
  std::vector<Tensor> read_many(std::span<const ReadRequest> requests) const;

  /// Like read_many, into `outs[i]` for `requests[i]`. All names, dtypes and shapes are checked before any is filled.
  /// Destinations may share memory where their stored values are the same, as tied weights do. Where those differ, it
  /// throws an InvalidArgumentError that names both tensors.
  void read_many_into(std::span<const ReadRequest> requests, std::span<const MutableTensorView> outs) const;

  /// Like read_many, but without a copy where a whole tensor lies in a local file just as it would in memory; the
  /// others are read as usual. The checksums are verified once, now. Saves and retention never disturb a mapping, but
  /// if another program writes into the file the values change unchecked, and if it cuts the file or the disk fails,
  /// touching them kills the process with SIGBUS.
  std::vector<MappedTensor> map_many(std::span<const ReadRequest> requests) const;

  /// Throws whatever read_many would, but keeps no values and needs little memory.
  void check(std::span<const ReadRequest> requests) const;

  /// Whether the path now leads to another checkpoint than the one opened, or to none.
  bool replaced() const;

 private:
  friend class OpenCheckpoint;
  explicit Reader(std::shared_ptr<const class OpenCheckpoint> checkpoint) : checkpoint_(std::move(checkpoint)) {}

  std::shared_ptr<const OpenCheckpoint> checkpoint_;
};

}  // namespace tensorkeep
