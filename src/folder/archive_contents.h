#pragma once

#include <optional>
#include <string>

#include "engine/driver.h"

/// An archive is a folder to those who name a checkpoint in it, as in `bert.zip/small/model.ckpt`.
namespace tensorkeep {

/// The archive that `path`, which does not exist, leads into. Nothing if there is none.
std::optional<Location> find_enclosing_archive(Storage& storage, const std::string& path);

/// The checkpoint that `archive` means, on the storage that shows its `contents`. The archive itself, or a folder in it
/// that has no checkpoint of its own, means the only one at any depth. Throws as locate does.
Location locate_in_archive(Storage& contents, const Location& archive, const IoOptions& io);

}  // namespace tensorkeep
