#pragma once

#include <string_view>

#include "engine/driver.h"

namespace tensorkeep {

/// Finds the checkpoint that a person means by `typed`. It does not judge whether that checkpoint is whole.
/// Throws a NotFoundError that says what is there instead, or lists the candidates if several fit; and CorruptError if
/// only a damaged state file could have chosen among them.
///
/// A prefix that has an index costs one status call. Folders are listed only where no name can be inferred.
Location locate(Storage& storage, std::string_view typed, const IoOptions& io);

}  // namespace tensorkeep
