#pragma once

#include <string>
#include <string_view>

#include "tensorkeep/state_file.h"

/// The text of a `checkpoint` state file: a CheckpointState in protobuf's text format.
namespace tensorkeep::format {

/// What the checksum in a state file's last comment says. It covers the values, not their spelling, so line ends,
/// spaces and further comments do not break it.
enum class ChecksumLine {
  /// There is none: TensorFlow or a person wrote the file, or it was cut at the end of a line.
  kAbsent,
  kIntact,
  /// A value has changed. Only the caller can guess whether that is an edit or damage.
  kBroken,
};

struct StateFile {
  /// With the paths as they are spelled, and with one time for each path or none.
  train::CheckpointState state;
  ChecksumLine checksum = ChecksumLine::kAbsent;
};

/// Skips unknown fields. Throws a CorruptError, which names the line but not the file, for bad syntax or if no newest
/// checkpoint is named.
StateFile parse_state_file(std::string_view text);

/// Whether a file that starts with `head` is a state file or may have been one, before it was cut, zeroed, damaged in a
/// few places or saved in another encoding. Other programs keep other things under the same name.
bool resembles_state_file(std::string_view head);

/// TensorFlow's layout, and then the checksum as a comment.
std::string print_state_file(const train::CheckpointState& state);

}  // namespace tensorkeep::format
