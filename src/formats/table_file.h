#pragma once

#include "codec/table.h"
#include "engine/driver.h"
#include "storage/files.h"

/// V1 files and V2 indexes are both tables.
namespace tensorkeep {

inline bool has_table_footer(const FileHead& table) {
  const std::uint64_t size = table.file.status().size;
  return size >= format::kTableFooterBytes &&
         format::ends_like_table(read_range(table.file, size - format::kTableFooterBytes, format::kTableFooterBytes));
}

}  // namespace tensorkeep
