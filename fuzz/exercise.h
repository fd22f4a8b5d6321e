#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reliability/disk_state.h"

/// What the targets share.
namespace tensorkeep::fuzz {

/// Stands between the parts of an input. Unlike a length before each, it stays right when the fuzzer inserts bytes.
constexpr std::string_view kPartSeparator = "<##>";

std::vector<std::string_view> split_parts(std::string_view input, std::string_view mark = kPartSeparator);

/// The files in the root whose names and bytes are `parts` in turn.
test::DiskImage files_of_parts(std::span<const std::string_view> parts);

/// The inverse, for the files in `folder`, which ends in a slash.
std::string parts_of_files(const test::DiskImage& files, std::string_view folder);

/// Whether `action` returns instead of throwing an Error.
bool succeeds(const std::function<void()>& action);

/// Throws std::logic_error, which is a finding, unless `holds`.
void require(bool holds, std::string_view promise);

/// Opens the checkpoint at `path`, reads each tensor in every way, and requires the ways to agree.
/// Returns whether all could be read.
bool read_every_way(const test::DiskImage& files, const std::string& path);

}  // namespace tensorkeep::fuzz
