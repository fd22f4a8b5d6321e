#pragma once

#include <memory>
#include <string>

#include "engine/driver.h"
#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep {

/// Adds the files that it needs to `members`, and returns what they hold.
using FileParser = ParsedFile (*)(MemberStorage& members, const std::string& path);

/// Opens the checkpoint at `path` in one of the read-only formats. This is all that they share: errors
/// get the path, repeated names get a suffix such as "#2", limits are enforced, and every read checks the checksums of
/// the members that it touched.
std::unique_ptr<Source> open_parsed(const std::shared_ptr<Storage>& storage, const std::string& path, FileParser parse);

/// That as a FormatDriver::open.
template <FileParser Parse>
std::unique_ptr<Source> open_with(const std::shared_ptr<Storage>& storage, const Location& location) {
  return open_parsed(storage, location.path, Parse);
}

/// The flaw of a file that should have `missing` bytes more.
Problem cut_short(const MemberStorage::Member& file, std::uint64_t missing);

/// Appends what `part` holds to `whole`, which must have annotations of the same sort.
void append_parsed(ParsedFile& whole, ParsedFile part);

}  // namespace tensorkeep
