#pragma once

#include <string>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::keras {

/// Where Keras puts the index of a shard with this path, or "" if it is not named as one.
std::string index_of_shard(const std::string& path);

/// An HDF5 file, or the JSON index of the shards of a `.weights.h5`.
ParsedFile parse_hdf5(MemberStorage& members, const std::string& path);

/// The same for FormatDriver::open_remains: a file that is cut short also gives the tensors whose names it has lost.
ParsedFile parse_hdf5_remains(MemberStorage& members, const std::string& path);

/// A `.keras` file.
ParsedFile parse_zipped_model(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::keras
