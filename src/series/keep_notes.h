#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

namespace tensorkeep::train {

/// The notes on the checkpoint `P` are the file `P.tk-keep`. They are not in the state file, which TensorFlow rewrites
/// and which may have to be rebuilt from the folder.
constexpr std::string_view kKeepNotesSuffix = ".tk-keep";

/// The reasons that there may be to keep a checkpoint beyond its age.
struct KeepNotes {
  std::optional<double> metric{};
  bool pinned = false;

  bool empty() const { return !metric && !pinned; }
};

/// Empty if there are none. Damaged notes may have been a reason to keep it, so they warn and count as a pin.
KeepNotes read_keep_notes(Storage& storage, const std::string& checkpoint, const IoOptions& io);

/// Throws InvalidArgumentError if a pinned checkpoint is at `checkpoint`.
void refuse_to_overwrite_pin(Storage& storage, const std::string& checkpoint, const IoOptions& io);

/// Replaces the notes in one step, or removes them if they are empty.
void write_keep_notes(Storage& storage, const std::string& checkpoint, const KeepNotes& notes, bool durable);

}  // namespace tensorkeep::train
