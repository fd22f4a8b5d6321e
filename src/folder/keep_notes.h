#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/options.h"
#include "tensorkeep/state_file.h"
#include "tensorkeep/storage.h"

namespace tensorkeep::train {

/// The reasons that there may be to keep a checkpoint beyond its age. They are the file `P.tk-keep`, and not in the
/// state file, which TensorFlow rewrites and which may have to be rebuilt. They belong to one save, and go with it.
struct KeepNotes {
  std::optional<double> metric{};
  bool pinned = false;

  bool empty() const { return !metric && !pinned; }
};

/// Empty if there are none. Damaged notes may have been a reason to keep it, so they warn and count as a pin.
KeepNotes read_keep_notes(Storage& storage, const std::string& checkpoint, const IoOptions& io);

/// Throws InvalidArgumentError if a pinned checkpoint is at `checkpoint`.
void refuse_to_overwrite_pin(Storage& storage, const std::string& checkpoint, const IoOptions& io);

/// Gives a checkpoint that has just been written the notes of its save. A pin that it got meanwhile stays.
void add_keep_notes(Storage& storage, const std::string& checkpoint, const KeepNotes& notes,
                    const StateFileOptions& options);

/// Takes its metric from a checkpoint that is no longer ranked.
void forget_metric(Storage& storage, const std::string& checkpoint, const StateFileOptions& options);

/// Once it has returned, no retention deletes a pinned checkpoint, not even one that is under way. Throws NotFoundError
/// if there is no checkpoint at that very path, and IoError with EBUSY if a series is about to overwrite it.
void set_pinned(Storage& storage, const std::string& checkpoint, bool pinned, const StateFileOptions& options);

}  // namespace tensorkeep::train
