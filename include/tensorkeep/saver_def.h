#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"

namespace tensorkeep::train {

/// TensorFlow's record of how a Saver was built. The names are those of nodes in its `.meta` graph.
struct SaverDef {
  std::string filename_tensor_name{};
  std::string save_tensor_name{};
  std::string restore_op_name{};
  std::int32_t max_to_keep = 0;
  bool sharded = false;
  float keep_checkpoint_every_n_hours = 0;
  /// 1 or 2; 0 in files from before there were two, where it means 1.
  int version = 0;

  /// The protobuf message.
  std::string serialize() const;

  /// Throws CorruptError if `bytes` are not such a message.
  static SaverDef parse(std::string_view bytes);

  friend bool operator==(const SaverDef&, const SaverDef&) = default;
};

/// The SaverDef in a `.meta` file, or the first in a SavedModel. `path` may also be the model's folder, or the path of
/// the checkpoint that the `.meta` belongs to. Throws NotFoundError if there is none, CorruptError for a damaged file.
SaverDef read_saver_def(std::string_view path, const IoOptions& io = {});

}  // namespace tensorkeep::train
