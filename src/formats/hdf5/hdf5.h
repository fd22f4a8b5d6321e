#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/stored_array.h"

/// The part of HDF5 that Keras and h5py's defaults write. docs/formats.md says what that is. The rest is refused by
/// name, and nothing that a file says is followed to another file.
namespace tensorkeep::hdf5 {

/// A group or a dataset.
struct Object {
  /// The names that lead to it, joined by '/'. The root's is empty.
  std::string path;
  /// Its attributes that are text, each with all of its strings.
  std::map<std::string, std::vector<std::string>, std::less<>> texts{};
  /// For a dataset, and for an object that damage has made unreadable. It is named by the path.
  std::optional<StoredArray> array{};
  /// Its elements are opaque pairs of bytes. They are given as bfloat16, which the caller has to confirm.
  bool is_opaque = false;

  /// The attribute `name` if it is one string, and otherwise "".
  std::string_view text(std::string_view name) const;
};

struct Tree {
  /// Each group comes before its members, and those come in the order in which they were made.
  std::vector<Object> objects{};
  std::vector<std::string> warnings{};
  /// By how much the file is shorter than its superblock says.
  std::uint64_t missing_bytes = 0;
};

/// Whether a file that starts with `head` is an HDF5 file.
bool has_signature(std::string_view head);

/// Reads all headers. `member` goes into the pieces. Throws CorruptError if the root is damaged, and UnsupportedError
/// for a layout that is not read, for a link to another file and past a limit.
///
/// With `takes_remains`, a file that is cut short also gives the objects whose names or attributes it has lost.
Tree read_tree(const ReadableFile& stored, std::uint32_t member, bool takes_remains = false);

}  // namespace tensorkeep::hdf5
