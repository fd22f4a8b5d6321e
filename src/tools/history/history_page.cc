#include "tools/history/history_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "core/text.h"
#include "storage/paths.h"
#include "tools/common/tool_input.h"
#include "tools/history/histograms.h"
#include "tools/history/history_text.h"
#include "tools/history/series_names.h"

namespace tensorkeep {
namespace {

/// The policy forbids every script and every request, in case a name should ever get through as markup.
constexpr std::string_view kPageHead = R"(<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --line: #2a6fdb; --alarm: #d9342b; --faint: #8885 }
body { font: 14px/1.4 system-ui, sans-serif; margin: 2em }
h1, th, td { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; text-align: left; border-bottom: 1px solid var(--faint) }
figure { display: inline-block; margin: 0 1.5em 1em 0 }
figcaption { font-weight: 600 }
svg text { fill: currentColor; font-size: 11px }
.axis { stroke: var(--faint); fill: none }
.curve { stroke: var(--line); stroke-width: 2; fill: none }
.point, .bars { fill: var(--line) }
.alarm { color: var(--alarm); font-weight: 600 }
line.alarm { stroke: var(--alarm); stroke-dasharray: 4 3 }
</style>
)";

/// `text` as the content of an element, where it cannot become markup or hide what stands beside it.
std::string as_html(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : c == '"' ? "&quot;" : std::string(1, c);
  }
  return escaped;
}

std::string entry_name_as_html(const HistoryEntry& entry) {
  return as_html(base_name(without_credentials(entry.path)));
}

/// One quantity over the run. The scale is logarithmic if the values span more than two orders of magnitude.
class Chart {
 public:
  using Quantity = std::function<std::optional<double>(const HistoryEntry&)>;

  Chart(std::span<const HistoryEntry> entries, const Quantity& quantity) : entries_(entries) {
    by_step_ = std::ranges::all_of(entries, [](const HistoryEntry& entry) { return entry.step.has_value(); }) &&
               std::ranges::is_sorted(entries, {}, &HistoryEntry::step);
    for (const HistoryEntry& entry : entries) {
      if (const std::optional<double> value = values_.emplace_back(quantity(entry)); value && std::isfinite(*value)) {
        least_ = std::min(least_, *value);
        greatest_ = std::max(greatest_, *value);
      }
    }
  }

  /// Empty if there is nothing to draw.
  std::string draw(std::string_view title) const {
    if (least_ > greatest_) {
      return "";
    }
    std::string marks;
    std::map<std::string, std::string> curves;
    for (std::size_t index = 0; index < entries_.size(); ++index) {
      const HistoryEntry& entry = entries_[index];
      if (entry.statistics && entry.statistics->blew_up) {
        marks += fmt::format(R"(<line class="alarm" x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/>)", x_of(index), kTop,
                             kBottom);
      }
      if (const std::optional<double> value = values_[index]; value && std::isfinite(*value)) {
        curves[series_of(entry.path)] += fmt::format("{:.1f},{:.1f} ", x_of(index), y_of(*value));
        marks += fmt::format(R"(<circle class="point" cx="{:.1f}" cy="{:.1f}" r="3"><title>{}: {}</title></circle>)",
                             x_of(index), y_of(*value), entry_name_as_html(entry), number_text(value));
      } else if (value) {
        marks += fmt::format(
            R"(<text class="alarm" x="{:.1f}" y="{}" text-anchor="middle">&times;<title>{}: {}</title></text>)",
            x_of(index), kTop, entry_name_as_html(entry), number_text(value));
      }
    }
    for (const auto& [series, points] : curves) {
      marks.insert(0, fmt::format(R"(<polyline class="curve" points="{}"/>)", points));
    }
    return fmt::format(
        R"(<figure><figcaption>{0}{1}</figcaption><svg width="{2}" height="{3}" role="img" aria-label="{0}">)"
        "{4}{5}</svg></figure>\n",
        title, is_logarithmic() ? " (log scale)" : "", kRight + kTop, kBottom + 2 * kTop, axes(), marks);
  }

 private:
  static constexpr int kLeft = 70;
  static constexpr int kRight = 440;
  static constexpr int kTop = 14;
  static constexpr int kBottom = 200;

  bool is_logarithmic() const { return least_ > 0 && greatest_ > 100 * least_; }

  double position_of(std::size_t index) const {
    return by_step_ ? static_cast<double>(entries_[index].step.value()) : static_cast<double>(index + 1);
  }

  static double share_of(double value, double first, double last) {
    return last > first ? (value / 2 - first / 2) / (last / 2 - first / 2) : 0.5;
  }

  double x_of(std::size_t index) const {
    return kLeft + (kRight - kLeft) * share_of(position_of(index), position_of(0), position_of(entries_.size() - 1));
  }

  double y_of(double value) const {
    const auto scaled = [&](double number) { return is_logarithmic() ? std::log(number) : number; };
    return kBottom - (kBottom - kTop) * share_of(scaled(value), scaled(least_), scaled(greatest_));
  }

  std::string axes() const {
    const auto label = [](double x, double y, std::string_view anchor, const std::string& text) {
      return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
    };
    constexpr int kGap = 5;
    const int below = kBottom + kTop + kGap;
    return fmt::format(R"(<path class="axis" d="M{} {}V{}H{}"/>)", kLeft, kTop, kBottom, kRight) +
           label(kLeft - kGap, y_of(greatest_) + kGap, "end", number_text(greatest_)) +
           (least_ < greatest_ ? label(kLeft - kGap, kBottom, "end", number_text(least_)) : "") +
           label(kLeft, below, "start", fmt::format("{:.0f}", position_of(0))) +
           label((kLeft + kRight) / 2.0, below, "middle", by_step_ ? "step" : "checkpoint") +
           label(kRight, below, "end", fmt::format("{:.0f}", position_of(entries_.size() - 1)));
  }

  std::span<const HistoryEntry> entries_;
  std::vector<std::optional<double>> values_;
  bool by_step_ = false;
  double least_ = std::numeric_limits<double>::infinity();
  double greatest_ = -std::numeric_limits<double>::infinity();
};

std::string draw_histogram(const Histogram& histogram) {
  constexpr int kBarWidth = 3;
  constexpr int kHeight = 36;
  constexpr int kWidth = kBarWidth * Histogram::kBins;
  std::string lost =
      histogram.non_finite == 0 ? "" : fmt::format(R"(<div class="alarm">{} not finite</div>)", histogram.non_finite);
  const std::uint64_t highest = std::ranges::max(histogram.counts);
  if (highest == 0) {
    return lost;
  }
  std::string bars = fmt::format("M0 {}", kHeight);
  for (const std::uint64_t count : histogram.counts) {
    // Rounded up, so that a lone outlier shows.
    const double height = std::ceil(kHeight * static_cast<double>(count) / static_cast<double>(highest));
    bars += fmt::format("V{:.0f}h{}", kHeight - height, kBarWidth);
  }
  return fmt::format(
      R"(<svg width="{0}" height="{1}" role="img"><path class="bars" d="{2}V{3}Z"/><text y="{4}">{5}</text>)"
      R"(<text x="{0}" y="{4}" text-anchor="end">{6}</text></svg>{7})",
      kWidth, kHeight + 14, bars, kHeight, kHeight + 12, number_text(histogram.least), number_text(histogram.greatest),
      lost);
}

/// A few readable checkpoints spread over the run, and the two around the first blow-up.
std::set<const HistoryEntry*> entries_for_histograms(std::span<const HistoryEntry> entries) {
  constexpr std::size_t kSpread = 6;
  std::vector<const HistoryEntry*> readable;
  for (const HistoryEntry& entry : entries) {
    if (entry.statistics) {
      readable.push_back(&entry);
    }
  }
  std::set<const HistoryEntry*> chosen;
  for (std::size_t pick = 0; pick < kSpread && !readable.empty(); ++pick) {
    chosen.insert(readable[pick * (readable.size() - 1) / (kSpread - 1)]);
  }
  const auto blown =
      std::ranges::find_if(readable, [](const auto* entry) { return entry->statistics.value().blew_up; });
  if (blown != readable.end()) {
    chosen.insert(blown == readable.begin() ? blown : blown - 1, blown + 1);
  }
  return chosen;
}

std::string histogram_table(std::span<const HistoryEntry> entries, const IoOptions& io) {
  std::string table = R"(<table id="layers"><tr><th>LAYER</th>)";
  const std::set<const HistoryEntry*> chosen = entries_for_histograms(entries);
  std::map<std::string, std::vector<std::string>> cells;
  std::size_t column = 0;
  for (const HistoryEntry* entry : chosen) {
    table += fmt::format("<th>{}</th>", entry_name_as_html(*entry));
    const Description tensors(open_for_tool(entry->path, io), Description::DamagedGraph::kGoByKeys);
    for (const auto& [layer, histogram] : compute_histograms(tensors, io)) {
      cells.try_emplace(layer, chosen.size()).first->second[column] = draw_histogram(histogram);
    }
    ++column;
  }
  table += "</tr>\n";
  for (const auto& [layer, row] : cells) {
    table += fmt::format("<tr><th>{}</th>", as_html(layer));
    for (const std::string& cell : row) {
      table += fmt::format("<td>{}</td>", cell);
    }
    table += "</tr>\n";
  }
  return table + "</table>\n";
}

std::string checkpoint_table(std::span<const HistoryEntry> entries) {
  std::string table = R"(<table id="checkpoints">)";
  std::string_view tag = "th";
  for (const std::vector<std::string>& row : history_table(entries, true)) {
    table += "<tr>";
    for (const std::string& cell : row) {
      table += fmt::format("<{0}>{1}</{0}>", tag, as_html(cell));
    }
    table += "</tr>\n";
    tag = "td";
  }
  return table + "</table>\n";
}

}  // namespace

std::string make_history_page(std::string_view folder, std::span<const HistoryEntry> entries, const IoOptions& io) {
  std::string page = fmt::format("{0}{1}<title>{2}</title></head>\n<body><h1>{2}</h1>\n", kHistoryPageOpening,
                                 kPageHead, as_html(without_credentials(folder)));
  for (const std::string& sentence : describe_blow_ups(entries)) {
    page += fmt::format("<p class=\"alarm\">{}</p>\n", as_html(sentence));
  }
  const auto norm = [](const HistoryEntry& entry) {
    return entry.statistics ? std::optional(entry.statistics->norm) : std::nullopt;
  };
  const auto change = [](const HistoryEntry& entry) {
    return entry.statistics ? entry.statistics->change : std::nullopt;
  };
  page += Chart(entries, norm).draw("Norm of the weights");
  page += Chart(entries, change).draw("Change since the checkpoint before");
  page += Chart(entries, &HistoryEntry::metric).draw("Metric");
  page += "<h2>Checkpoints</h2>\n" + checkpoint_table(entries);
  page += "<h2>Layers</h2>\n" + histogram_table(entries, io);
  return page + "</body></html>\n";
}

}  // namespace tensorkeep
