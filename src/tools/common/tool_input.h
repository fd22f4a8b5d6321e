#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "tensorkeep/reader.h"

/// How a tool opens a checkpoint, and what it asks before it plans its reads.
namespace tensorkeep {

/// Opens `path` with no progress reports, for a tool that makes many reads and reports on them as one job.
Reader open_for_tool(std::string_view path, IoOptions io);

/// Throws unless all of `tensor` lies within the reader's files. Only then is its shape known to be valid, and any work
/// that is planned for it bounded by their size.
void require_stored(const Reader& reader, const TensorInfo& tensor);

/// About how many bytes one element takes in memory, with what a string points to.
std::uint64_t bytes_per_element(const TensorInfo& tensor);

/// By the number of each data file that the readable entries use, the size that it must have.
std::map<std::uint32_t, std::uint64_t> needed_file_sizes(const Reader& reader);

}  // namespace tensorkeep
