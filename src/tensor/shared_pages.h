#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace tensorkeep {

/// A run of bytes within a block.
struct BlockPart {
  std::size_t offset = 0;
  std::size_t size = 0;
};

/// Uninitialised memory for each of `parts`, from one block of huge pages. The parts must not be empty, and must follow
/// each other from offset 0 with gaps of less than a page.
///
/// Each result lives by itself, and may be dropped on any thread. A page goes back to the system once no part that
/// touches it is left, so those that are kept hold about their own size. Throws std::bad_alloc.
std::vector<std::shared_ptr<void>> allocate_parts(std::span<const BlockPart> parts);

}  // namespace tensorkeep
