#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// What the name of a checkpoint says about its place in a run.
namespace tensorkeep {

/// The number that the name ends in, before any extension: 7 for "run/ckpt-7" and for "cp-0007.ckpt". One that is part
/// of a word or of a decimal fraction, as in "resnet50" and "loss-0.32", is no step.
std::optional<std::int64_t> step_of(const std::string& path);

/// What the checkpoints of one series have in common, which is the name without its step and epoch.
std::string series_of(const std::string& path);

}  // namespace tensorkeep
