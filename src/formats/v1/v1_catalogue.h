#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "engine/read/catalogue.h"
#include "engine/read/file_table.h"

namespace tensorkeep {

/// The listings of V1 files, united.
struct V1Catalogue {
  format::Catalogue catalogue;
  /// The table keys of the tensors that are stored whole under another key than that of whole axes.
  std::map<std::string, std::string, std::less<>> unusual_keys;

  /// The table key of a piece; `slice` is null for a tensor that is stored whole.
  std::string key_of(const TensorInfo& tensor, const Slice* slice) const;
};

/// Reads the listing of each of the first `count` files. Tensor data is not read.
V1Catalogue read_v1_catalogue(const FileTable& files, std::uint32_t count);

}  // namespace tensorkeep
