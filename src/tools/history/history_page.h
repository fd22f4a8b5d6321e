#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/history.h"

namespace tensorkeep {

/// How every page starts, by which one can be told from a file of somebody else's.
constexpr std::string_view kHistoryPageOpening = "<!DOCTYPE html>\n<!-- tensorkeep history -->\n";

/// One HTML page that needs no other file and runs no script. It reads a few of the checkpoints for their histograms.
std::string make_history_page(std::string_view folder, std::span<const HistoryEntry> entries, const IoOptions& io);

}  // namespace tensorkeep
