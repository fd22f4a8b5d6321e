#pragma once

#include <cstddef>

/// Memory that comes straight from the system, in whole pages.
namespace tensorkeep {

/// The usual size of a huge page. It is a multiple of every page size.
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;

/// The size of this system's pages: 4 KiB on most machines, and 16 or 64 KiB on many Arm ones.
std::size_t page_size();

/// Fresh memory that starts on a multiple of kHugePageBytes, and is backed by huge pages where the system has them. It
/// is `size` bytes long, rounded up to whole pages. Throws std::bad_alloc.
char* map_pages(std::size_t size);

/// The next three take pages that came from map_pages, so `start` must be a multiple of page_size().

/// Gives back the memory and its addresses.
void unmap_pages(char* start, std::size_t size);

/// Gives back the memory, and keeps the addresses. The contents are lost.
void discard_pages(char* start, std::size_t size);

/// Keeps the system from filling discarded pages in again, as it otherwise does in the background to form huge ones.
void stop_forming_huge_pages(char* start, std::size_t size);

}  // namespace tensorkeep
