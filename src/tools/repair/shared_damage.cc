#include "tools/repair/shared_damage.h"

#include <algorithm>
#include <map>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "folder/shared_files.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// Where the pieces of `tensors` start, as far as they are in the file that is stored at `place`.
std::set<std::uint64_t> offsets_in_place(const Reader& reader, const std::vector<std::string>& tensors,
                                         const std::string& place) {
  const Source& source = OpenCheckpoint::of(reader).source();
  std::map<std::uint32_t, bool> is_there;
  std::set<std::uint64_t> offsets;
  for (const std::string& name : tensors) {
    const TensorInfo* tensor = reader.find(name);
    std::span<const format::Piece> pieces;
    if (tensor == nullptr ||
        format::defect_of([&] { pieces = source.catalogue().pieces(tensor - source.catalogue().tensors().data()); })) {
      continue;
    }
    for (const format::Piece& piece : pieces) {
      const auto [known, is_new] = is_there.try_emplace(piece.file);
      if (is_new) {
        known->second = source.files().storage().stored_at(source.files().path(piece.file)) == place;
      }
      if (known->second) {
        offsets.insert(piece.offset);
      }
    }
  }
  return offsets;
}

void add_sharers_of(Problem& problem, const Reader& reader, const std::shared_ptr<Storage>& storage,
                    const IoOptions& io) {
  const std::string place = problem.tensors.empty() ? "" : storage->stored_at(problem.file);
  const std::set<std::uint64_t> damaged =
      place.empty() ? std::set<std::uint64_t>() : offsets_in_place(reader, problem.tensors, place);
  if (damaged.empty()) {
    return;
  }
  const Inventory inventory(*storage, folder_of(problem.file));
  for (const Location& other : inventory.checkpoints(0)) {
    if (base_name(other.path) == base_name(reader.path()) || !shares_a_file(inventory, other.path, {place})) {
      continue;
    }
    try {
      const std::set<std::uint64_t> used =
          offsets_in_place(OpenCheckpoint::open(storage, other, {.io = io}), problem.tensors, place);
      if (std::ranges::any_of(used, [&](std::uint64_t offset) { return damaged.contains(offset); })) {
        problem.shared_with.push_back(other.path);
      }
    } catch (const Error& error) {
      warn(io, other.path + " shares a damaged file, but cannot be opened: " + error.what());
    }
  }
}

}  // namespace

void add_sharers(Verification& report, const Reader& reader, const IoOptions& io) {
  for (Problem& problem : report.problems) {
    try {
      add_sharers_of(problem, reader, storage_for(report.path, io), io);
    } catch (const IoError&) {
      // Reading a checkpoint needs no right to list its folder.
    }
  }
}

}  // namespace tensorkeep
