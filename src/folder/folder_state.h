#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "codec/state_file.h"

namespace tensorkeep {

/// The path of a folder's state file. Throws InvalidArgumentError if `latest_filename` is not a bare name.
std::string state_file_path(std::string_view folder, std::string_view latest_filename);

/// Like train::get_checkpoint_state, but leaves it to the caller what to make of a broken checksum.
std::optional<format::StateFile> read_folder_state(Storage& storage, std::string_view folder,
                                                   std::string_view latest_filename);

/// What train::update_checkpoint_state would write to the state file at `path`. It throws likewise.
std::string state_file_text(Storage& storage, const std::string& path, train::CheckpointState state,
                            const train::StateFileOptions& options);

/// One spelling for all paths of one checkpoint. Only the folder is resolved, since a prefix is not a file.
std::string resolved_checkpoint_path(Storage& storage, const std::string& path);

}  // namespace tensorkeep
