#pragma once

#include <cstddef>
#include <cstdio>

namespace tensorkeep {

/// Never 0.
using ProcessId = int;

/// Comparing this with a stored one tells a forked child that an object is its parent's.
ProcessId process_id();

/// Whether the caller is the thread that the process started with, or in a child the one that forked.
bool is_first_thread();

/// How many descriptors the process can have open before it counts as near its limit. A quarter of the limit, from 16
/// to 1,024 descriptors, lies above this.
std::size_t descriptor_budget();

bool is_terminal(std::FILE* stream);

}  // namespace tensorkeep
