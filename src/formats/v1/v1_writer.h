#pragma once

#include <cstdint>
#include <string>

#include "engine/driver.h"

namespace tensorkeep {

/// As FormatWriter::write.
std::string write_v1(WritePlan plan, Staging& staging);

/// write_v1 with another limit than protobuf's on the bytes of one piece. Numbers past it are stored in slices.
std::string write_v1_within(WritePlan plan, Staging& staging, std::uint64_t piece_limit);

}  // namespace tensorkeep
