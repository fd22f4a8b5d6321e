#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/parallel.h"
#include "engine/driver.h"

namespace tensorkeep {

/// Creates a file, given its size.
using FileCreator = std::function<std::unique_ptr<WritableFile>(std::uint64_t size)>;

/// Writes and closes one V2 data file with `items` in the order given, and returns where each one lies. Piece::file is
/// left 0. `progress` counts WriteItem::bytes.
std::vector<format::Piece> write_data_file(const WritePlan& plan, const FileCreator& create,
                                           std::span<const WriteItem* const> items, Progress& progress);

/// The size, CRC and fingerprint that an incremental write_data_file would give an item of strings.
format::Piece fingerprint_strings(const WriteItem& item);

/// As FormatWriter::write.
std::string write_bundle(WritePlan plan, Staging& staging);

}  // namespace tensorkeep
