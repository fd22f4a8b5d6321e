#pragma once

#include "engine/read/source.h"

namespace tensorkeep {

/// Opens V1 files as one checkpoint. Files that disagree about a tensor make that tensor unreadable.
std::unique_ptr<Source> open_v1_files(const std::shared_ptr<Storage>& storage, std::vector<std::string> paths);

}  // namespace tensorkeep
