#pragma once

#include <exception>
#include <string>

#include "engine/write/write_plan.h"

namespace tensorkeep {

/// Writes and publishes a V2 checkpoint together with the other ranks of `plan.options.group`, and returns its prefix.
/// The pieces are not checked yet, and `local_failure` is any error that this rank has met so far: every rank must hear
/// of either.
std::string write_bundle_together(WritePlan plan, const std::exception_ptr& local_failure);

}  // namespace tensorkeep
