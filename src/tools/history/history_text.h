#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/history.h"

/// A history in words, as the command and the page both show it. All of it is safe to print.
namespace tensorkeep {

/// Four significant digits, or "-" for nothing.
std::string number_text(std::optional<double> number);

/// A row of headings, and then one for each checkpoint.
std::vector<std::vector<std::string>> history_table(std::span<const HistoryEntry> entries, bool with_statistics);

/// A sentence for each place where training blew up, which names the last checkpoint before it.
std::vector<std::string> describe_blow_ups(std::span<const HistoryEntry> entries);

}  // namespace tensorkeep
