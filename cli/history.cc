#include "tensorkeep/history.h"

#include <fmt/core.h>

#include "cli/json.h"
#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"
#include "tools/history/history_text.h"

namespace tensorkeep::cli {
namespace {

std::string optional_as_json(std::optional<double> number) { return number ? json_number(*number) : "null"; }

std::string weight_statistics_as_json(const std::optional<WeightStatistics>& found) {
  const auto name = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  return !found ? "null"
                : fmt::format(
                      R"({{"norm": {}, "non_finite": {}, "change": {}, "moved_most": {}, "moved_most_weight": {}, )"
                      R"("blew_up": {}}})",
                      json_number(found->norm), found->non_finite, optional_as_json(found->change),
                      name(found->moved_most), name(found->moved_most_weight), found->blew_up);
}

class HistorySubcommand : public Subcommand {
 public:
  About about() const override {
    return {"history", "List the checkpoints of a training run, and see where it went wrong",
            R"(No weights are read, unless --stats or --html asks for them.

Examples:
  tensorkeep history run
  tensorkeep history run --stats
  tensorkeep history run --html run.html)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("RUN", "FOLDER", folder_, "The training folder");
    arguments.flag("--stats", options_.statistics, "Show the weights' norm and change, and where training blew up");
    arguments.flag("--json", json_, "Print JSON");
    arguments.option("--html", "FILE", options_.html, "Write a page with those curves and each layer's histogram");
    arguments.flag("--force", options_.force, "Replace FILE even if it is not such a page");
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    options_.statistics |= !options_.html.empty();
    const std::vector<HistoryEntry> entries = history(folder_, options_);
    if (json_) {
      print_json(entries);
      return kExitFine;
    }
    print_table(history_table(entries, options_.statistics), options_.statistics ? "lrlrrrrll" : "lrlrrl");
    for (const std::string& sentence : describe_blow_ups(entries)) {
      print_line("\n" + sentence);
    }
    return kExitFine;
  }

 private:
  void print_json(std::span<const HistoryEntry> entries) const {
    print(R"({"checkpoints": [)");
    for (const HistoryEntry& entry : entries) {
      print(fmt::format(
          R"({}  {{"path": {}, "step": {}, "time": {}, "bytes": {}, "metric": {}, "pinned": {}, "metadata": {}, )"
          R"("own_bytes": {}, "shared_bytes": {}{}}})",
          &entry == entries.data() ? "\n" : ",\n", json_string(without_credentials(entry.path)),
          entry.step ? std::to_string(*entry.step) : "null", json_number(entry.time), entry.bytes,
          optional_as_json(entry.metric), entry.pinned, entry.metadata.empty() ? "null" : entry.metadata,
          entry.bytes - entry.shared_bytes, entry.shared_bytes,
          options_.statistics ? R"(, "statistics": )" + weight_statistics_as_json(entry.statistics) : ""));
    }
    print("]}\n");
  }

  std::string folder_;
  HistoryOptions options_;
  bool json_ = false;
};

class PinSubcommand : public Subcommand {
 public:
  explicit PinSubcommand(bool pins) : pins_(pins) {}

  About about() const override {
    if (pins_) {
      return {"pin", "Keep a checkpoint from being deleted by its training run",
              "It is safe while the run goes on.\n\nExample:\n  tensorkeep pin run/ckpt-7"};
    }
    return {"unpin", "Let a pinned checkpoint be deleted again", "Example:\n  tensorkeep unpin run/ckpt-7"};
  }

  void declare(Arguments& arguments) override { arguments.option("PATH", "PATH", path_, "The checkpoint"); }

  int run(const IoOptions& io) override {
    print_line(pins_ ? "Pinned " + path_to_print(pin(path_, io)) : "Unpinned " + path_to_print(unpin(path_, io)));
    return kExitFine;
  }

 private:
  bool pins_;
  std::string path_;
};

}  // namespace

void add_history_subcommands(Subcommands& all) {
  all.push_back(std::make_unique<HistorySubcommand>());
  all.push_back(std::make_unique<PinSubcommand>(true));
  all.push_back(std::make_unique<PinSubcommand>(false));
}

}  // namespace tensorkeep::cli
