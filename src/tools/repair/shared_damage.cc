#include "tools/repair/shared_damage.h"

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "folder/shared_files.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// They are read, since a checkpoint may not use the damaged part of a file, and a write to one reflink spares the
/// rest.
bool fails_in_any(const Reader& reader, const std::vector<std::string>& tensors) {
  std::vector<ReadRequest> requests;
  for (const std::string& name : tensors) {
    if (reader.find(name) != nullptr) {
      requests.push_back({name});
    }
  }
  try {
    reader.check(requests);
    return false;
  } catch (const CorruptError&) {
    return true;
  }
}

void add_sharers_of(Problem& problem, const Reader& reader, const std::shared_ptr<Storage>& storage,
                    const IoOptions& io) {
  const std::string place = problem.tensors.empty() ? "" : storage->stored_at(problem.file);
  if (place.empty()) {
    return;
  }
  const Inventory inventory(*storage, folder_of(problem.file));
  for (const Location& other : inventory.checkpoints(0)) {
    if (base_name(other.path) == base_name(reader.path()) || !shares_a_file(inventory, other.path, {place})) {
      continue;
    }
    try {
      if (fails_in_any(OpenCheckpoint::open(storage, other, {.io = io}), problem.tensors)) {
        problem.shared_with.push_back(other.path);
      }
    } catch (const Error& error) {
      warn(io, other.path + " shares a damaged file, but cannot be read: " + error.what());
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
