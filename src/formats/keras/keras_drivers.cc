#include <algorithm>

#include "engine/driver.h"
#include "formats/common/array_source.h"
#include "formats/common/shard_index.h"
#include "formats/hdf5/hdf5.h"
#include "formats/keras/keras_files.h"

namespace tensorkeep {
namespace {

bool is_hdf5_or_its_index(const FileHead& file) {
  // An archive may have an HDF5 file just where one with a block of the user's has its signature.
  return (hdf5::has_signature(file.bytes) && !begins_as_tar(file.bytes) && !begins_as_zip(file.bytes)) ||
         begins_as_shard_index(file.bytes, {".h5"});
}

bool is_zipped_keras_model(const FileHead& file) {
  const std::vector<std::string> names = zip_names(file.file, file.bytes);
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  return has("metadata.json") && has("config.json") && (has("model.weights.h5") || has("model.weights.npz"));
}

}  // namespace

extern constexpr FormatDriver kHdf5Driver{
    .format = Format::kHdf5,
    .name = "hdf5",
    .recognises = is_hdf5_or_its_index,
    .open = open_with<keras::parse_hdf5>,
    .open_remains = open_with<keras::parse_hdf5_remains>,
    .index_of_shard = keras::index_of_shard,
};

extern constexpr FormatDriver kKerasDriver{
    .format = Format::kKeras,
    .name = "keras",
    .recognises = is_zipped_keras_model,
    .open = open_with<keras::parse_zipped_model>,
};

}  // namespace tensorkeep
