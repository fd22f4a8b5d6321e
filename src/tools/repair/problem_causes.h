#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/read/catalogue.h"
#include "folder/inventory.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/storage.h"

/// From what was observed about one file to its likely cause and the next step.
namespace tensorkeep {

/// The end of a next step, to be dropped if there turns out to be nothing to salvage.
constexpr std::string_view kOrSalvage = ", or keep what is intact with `tensorkeep salvage`";

inline std::string or_salvage(std::string next_step) { return next_step.append(kOrSalvage); }

/// What reading a checkpoint showed about one of its data files.
struct FileEvidence {
  std::string path;
  /// Nothing if it is missing.
  std::optional<std::uint64_t> size{};
  /// If it is missing, data_file_of_another_count.
  std::string file_of_other_save{};
  /// Where its last piece ends.
  std::uint64_t needed = 0;
  /// The tensors with a piece that the file is too short for.
  std::vector<std::string> beyond_the_end{};
  /// The size of the pieces that it is long enough for.
  std::uint64_t present_bytes = 0;
  /// Those of them that cannot be read, their tensors, and the first error.
  std::vector<const format::Piece*> failed_pieces{};
  std::vector<std::string> failed{};
  std::string first_failure{};
  bool storage_failed = false;
};

/// None if the evidence shows nothing wrong.
std::vector<Problem> judge_data_file(Storage& storage, const FormatDriver& driver, FileEvidence evidence);

/// For a V2 index, a V1 file or a safetensors file or index that could not be opened because of `error`.
Problem judge_unopened_file(Storage& storage, const std::string& path, const FormatDriver& driver, const Error& error);

/// A file beside the shard `path` that has its prefix but not its shard count, or "".
std::string data_file_of_another_count(const Inventory& inventory, const std::string& path);

/// If the file is plainly something else.
std::optional<Problem> judge_foreign_file(Storage& storage, const std::string& path);

/// The message of `error`, less any `path` that it starts with and any advice to run verify.
std::string cause_without_path(const Error& error, const std::string& path);

}  // namespace tensorkeep
