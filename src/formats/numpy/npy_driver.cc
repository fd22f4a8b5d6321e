#include "formats/common/array_source.h"
#include "formats/numpy/numpy_files.h"

namespace tensorkeep {

extern constexpr FormatDriver kNpyDriver{
    .format = Format::kNpy,
    .name = "npy",
    .recognises = [](const FileHead& file) { return file.bytes.starts_with(numpy::kMagic); },
    .open = open_with<numpy::parse_npy>,
};

}  // namespace tensorkeep
