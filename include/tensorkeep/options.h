#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// A way to lay tensors out in files.
enum class Format {
  /// TensorFlow's tables of slices: the file `P`, or the shards `P-00000-of-0000N`.
  kV1,
  /// TensorFlow's tensor bundle: `P.index` and the shards `P.data-00000-of-0000N`.
  kV2,
  /// One `.safetensors` file, or several with a JSON index.
  kSafetensors,
  /// NumPy's archive of arrays.
  kNpz,

  // The rest can be read but not written.

  /// One array of NumPy's.
  kNpy,
  /// An `.h5` file, of Keras or not, or the shards of one with their JSON index.
  kHdf5,
  /// A `.keras` file.
  kKeras,
  /// What `torch.save` writes, or several such files with a JSON index.
  kPyTorch,
  /// The constants of a GraphDef, or of a SavedModel's graph.
  kGraphDef,
  /// The constants of a TensorFlow Lite model.
  kTfLite,
  /// A zip or tar archive that could not be opened. One that can has the format of the checkpoint in it.
  kArchive,
};

/// "v1", "v2", "safetensors", "npz", "npy", "hdf5", "keras", "pytorch", "graphdef", "tflite" or "archive".
std::string_view format_name(Format format);

/// What every call that touches storage can be told.
struct IoOptions {
  /// Where paths lead. Null means local files, and for a URL whatever set_url_resolver provides.
  std::shared_ptr<Storage> storage{};

  /// The most threads to use, the caller's included. 0 means the environment variable TENSORKEEP_THREADS if it is set,
  /// and otherwise one for each usable processor, up to 16; or at least 8 for a large read that waits for a disk.
  int threads = 0;

  /// Told how many bytes of a transfer are done, some 20 times a second and on the calling thread only. To cancel,
  /// throw: the exception leaves the call once its threads have stopped, and a cancelled save leaves the old
  /// checkpoint.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress{};

  /// Told of things worth knowing that do not stop the call. Null prints them to standard error.
  std::function<void(const std::string& message)> warn{};
};

}  // namespace tensorkeep
