#pragma once

#include <string_view>

#include "tensorkeep/options.h"

namespace tensorkeep {

/// `io`, but so that the local, relative `path` goes on meaning what it does now if the working folder changes.
IoOptions anchored(IoOptions io, std::string_view path);

}  // namespace tensorkeep
