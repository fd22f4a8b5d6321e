#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/open_checkpoint.h"

namespace tensorkeep {

/// Fills destinations that may share memory: `outs[i]` from `selections[i]`, for each `i` in `group`.
///
/// They are filled one after the other, so that no two threads write to one place. Then each that may have been
/// overwritten is compared with what is stored, bit for bit and a few megabytes at a time. Tied weights, whose views
/// are the same, thus cost one read each. Throws an InvalidArgumentError that names two tensors if they disagree.
void read_into_shared_memory(const OpenCheckpoint& checkpoint, std::span<const OpenCheckpoint::Selection> selections,
                             std::span<const MutableTensorView> outs, std::span<const std::size_t> group);

}  // namespace tensorkeep
