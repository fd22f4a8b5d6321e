#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/storage.h"

/// Telling what a file is from its contents, whatever it is called.
namespace tensorkeep {

/// A file that is plainly not what a checkpoint has in its place.
struct ForeignFile {
  /// "a Git LFS pointer".
  std::string what;
  /// "run `git lfs pull`".
  std::string next_step;
  /// It is empty or zeros: no other kind of file, but one that was never filled.
  bool is_blank = false;
};

/// Nothing if the file is not recognised or cannot be read. Raw tensor data can begin with any bytes, so this is
/// evidence only about a file that has already failed to read.
std::optional<ForeignFile> identify_foreign_file(Storage& storage, const std::string& path);

/// Whether the name is that of a file which looks like a checkpoint but holds only some tensors, without their names.
bool is_part_of_foreign_checkpoint(std::string_view path);

/// One failed read of a data file does not show the cause; that takes reading all of it.
constexpr std::string_view kVerifyHint = "`tensorkeep verify` tells a cut download from damage and from mixed-up saves";

/// identify_foreign_file as a clause for an error: "it is a Git LFS pointer; run `git lfs pull`". Otherwise kVerifyHint
/// for a V2 data file, and "" for any other.
std::string diagnose_file(Storage& storage, const std::string& path);

}  // namespace tensorkeep
