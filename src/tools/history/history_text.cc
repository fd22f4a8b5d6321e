#include "tools/history/history_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <map>

#include "core/text.h"
#include "storage/paths.h"
#include "tools/history/series_names.h"

namespace tensorkeep {
namespace {

std::string time_text(double seconds) {
  constexpr double kYear9999 = 253'370'000'000;
  if (!(seconds > 0 && seconds < kYear9999)) {
    return "-";
  }
  // fmt's own dates would bring a static with a hidden lock, which platform/fork.h rules out.
  const auto whole = static_cast<std::time_t>(seconds);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", gmtime_r(&whole, &parts))};
}

std::string shown_name(const HistoryEntry& entry) { return printable(base_name(without_credentials(entry.path))); }

std::string remarks_on(const HistoryEntry& entry, bool with_statistics) {
  std::vector<std::string> remarks;
  if (entry.pinned) {
    remarks.emplace_back("pinned");
  }
  if (entry.shared_bytes > 0) {
    remarks.push_back(
        fmt::format("{} own, {} shared", size_text(entry.bytes - entry.shared_bytes), size_text(entry.shared_bytes)));
  }
  if (with_statistics && !entry.statistics) {
    remarks.emplace_back("unreadable");
  }
  if (entry.statistics && entry.statistics->blew_up) {
    remarks.emplace_back("blew up");
  }
  if (entry.statistics && entry.statistics->non_finite > 0) {
    remarks.push_back(fmt::format("{} NaN or infinite", entry.statistics->non_finite));
  }
  if (constexpr std::size_t kLongest = 200; !entry.metadata.empty()) {
    remarks.push_back(printable(entry.metadata.substr(0, kLongest)) + (entry.metadata.size() > kLongest ? "..." : ""));
  }
  return fmt::to_string(fmt::join(remarks, ", "));
}

}  // namespace

std::string number_text(std::optional<double> number) {
  // A NaN has a sign, which means nothing.
  return !number ? "-" : std::isnan(*number) ? "nan" : fmt::format("{:.4g}", *number);
}

std::vector<std::vector<std::string>> history_table(std::span<const HistoryEntry> entries, bool with_statistics) {
  std::vector<std::vector<std::string>> rows = {{"CHECKPOINT", "STEP", "TIME (UTC)", "SIZE", "METRIC"}};
  if (with_statistics) {
    rows[0].insert(rows[0].end(), {"NORM", "CHANGE", "MOVED MOST"});
  }
  rows[0].emplace_back("NOTES");
  for (const HistoryEntry& entry : entries) {
    std::vector<std::string>& row = rows.emplace_back();
    row = {shown_name(entry), entry.step ? std::to_string(*entry.step) : "-", time_text(entry.time),
           size_text(entry.bytes), entry.metric ? fmt::format("{:.6g}", *entry.metric) : "-"};
    if (const std::optional<WeightStatistics>& found = entry.statistics) {
      row.insert(row.end(), {number_text(found->norm), number_text(found->change),
                             found->moved_most_weight.empty() ? "-" : printable(found->moved_most_weight)});
    } else if (with_statistics) {
      row.insert(row.end(), 3, "-");
    }
    row.push_back(remarks_on(entry, with_statistics));
  }
  return rows;
}

std::vector<std::string> describe_blow_ups(std::span<const HistoryEntry> entries) {
  std::vector<std::string> sentences;
  std::map<std::string, const HistoryEntry*> last_of_series;
  for (const HistoryEntry& entry : entries) {
    if (!entry.statistics) {
      continue;
    }
    const HistoryEntry* before = std::exchange(last_of_series[series_of(entry.path)], &entry);
    if (entry.statistics->blew_up) {
      const std::string& layer = entry.statistics->moved_most;
      sentences.push_back(fmt::format(
          "Training blew up at {}{}. {}", shown_name(entry), layer.empty() ? "" : ", most of all in " + quote(layer),
          before == nullptr ? "No checkpoint from before that is left."
                            : fmt::format("The last checkpoint before that is {}.", shown_name(*before))));
    }
  }
  return sentences;
}

}  // namespace tensorkeep
