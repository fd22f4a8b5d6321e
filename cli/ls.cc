#include <fmt/core.h>

#include "cli/json.h"
#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"
#include "tensorkeep/listing.h"

namespace tensorkeep::cli {
namespace {

std::string total_as_json(const Total& total) {
  return fmt::format(R"({{"tensors": {}, "elements": {}, "bytes": {}}})", total.tensors, total.elements, total.bytes);
}

std::string statistics_as_json(const std::optional<Statistics>& found) {
  return !found ? "null"
                : fmt::format(R"({{"minimum": {}, "maximum": {}, "mean": {}, "deviation": {}, )"
                              R"("zeros": {}, "nans": {}, "infinities": {}}})",
                              json_number(found->minimum), json_number(found->maximum), json_number(found->mean),
                              json_number(found->deviation), found->zeros, found->nans, found->infinities);
}

std::vector<std::string> statistics_as_cells(const std::optional<Statistics>& found) {
  if (!found) {
    return std::vector<std::string>(7, "-");
  }
  const auto number = [](double value) { return fmt::format("{:.5g}", value); };
  return {number(found->minimum),           number(found->maximum),       number(found->mean),
          number(found->deviation),         std::to_string(found->zeros), std::to_string(found->nans),
          std::to_string(found->infinities)};
}

class LsSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"ls", "List the tensors of a checkpoint",
            R"(Only the index and the object graph are read, unless --stats or --sha256 asks for more.

Examples:
  tensorkeep ls run
  tensorkeep ls run --roles
  tensorkeep ls run --include '.*/kernel' --stats
  tensorkeep ls model.safetensors --json --sha256)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    declare_name_filters(arguments, options_.include, options_.exclude);
    arguments.flag("--roles", options_.roles, "Show and total the roles: weights, optimizer, moving averages");
    arguments.flag("--stats", options_.statistics, "Show the range, mean, deviation, zeros, NaNs and infinities");
    arguments.flag("--sha256", options_.sha256, "Show a digest of each tensor's values, the same in every format");
    arguments.flag("--json", json_, "Print JSON");
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    const Listing listing = list_tensors(path_, options_);
    if (json_) {
      print_json(listing);
    } else {
      print_rows(listing);
      print_totals(listing);
    }
    if (listing.tensors.empty() && !listing.checkpoint.tensors().empty()) {
      io.warn("the filters leave no tensor; an expression must match a whole name, as '.*kernel.*' does");
    }
    return kExitFine;
  }

 private:
  void print_json(const Listing& listing) const {
    print(fmt::format("{{\n  \"format\": \"{}\",\n  \"path\": {},\n  \"total\": {},\n",
                      format_name(listing.checkpoint.format()),
                      json_string(without_credentials(listing.checkpoint.path())), total_as_json(listing.total)));
    if (options_.roles) {
      std::string totals;
      for (const Total& total : listing.by_role) {
        totals += fmt::format("{}\"{}\": {}", totals.empty() ? "" : ", ", total.role, total_as_json(total));
      }
      print(fmt::format("  \"by_role\": {{{}}},\n", totals));
    }
    print("  \"tensors\": {");
    for (std::size_t index = 0; index < listing.tensors.size(); ++index) {
      print(fmt::format("{}\n    {}: {{{}}}", index == 0 ? "" : ",", json_string(listing.tensors[index]->name),
                        json_fields(listing, index)));
    }
    print("\n  }\n}\n");
  }

  std::string json_fields(const Listing& listing, std::size_t index) const {
    const TensorInfo& tensor = *listing.tensors[index];
    std::string fields =
        fmt::format(R"("dtype": "{}", "shape": {}, "bytes": {}, "slices": {})", dtype_name(tensor.dtype),
                    shape_text(tensor.shape), tensor.bytes, tensor.slices.size());
    fields += R"(, "readable_name": )" +
              json_string(listing.readable_names.empty() ? tensor.name : listing.readable_names[index]);
    if (options_.roles) {
      fields += fmt::format(R"(, "role": "{}")", listing.roles[index]);
    }
    if (options_.statistics) {
      fields += R"(, "statistics": )" + statistics_as_json(listing.statistics[index]);
    }
    if (options_.sha256) {
      fields += R"(, "sha256": )" + (listing.sha256[index].empty() ? "null" : json_string(listing.sha256[index]));
    }
    return fields;
  }

  /// `role`, `statistics` and `digest` appear only if they were asked for.
  std::vector<std::string> row_of(std::vector<std::string> cells, std::string_view role,
                                  const std::vector<std::string>& statistics, std::string_view digest) const {
    if (options_.roles) {
      cells.emplace_back(role);
    }
    if (options_.statistics) {
      cells.insert(cells.end(), statistics.begin(), statistics.end());
    }
    if (options_.sha256) {
      cells.emplace_back(digest);
    }
    return cells;
  }

  void print_rows(const Listing& listing) const {
    // A table is held in memory until it is printed, so a very long one is lined up in stretches.
    constexpr std::size_t kMostRows = 20'000;
    std::string alignment;
    for (const std::string& side : row_of({"lllr"}, "l", {"rrrrrrr"}, "l")) {
      alignment += side;
    }
    std::vector<std::vector<std::string>> rows = {row_of(
        {"NAME", "DTYPE", "SHAPE", "SIZE"}, "ROLE", {"MIN", "MAX", "MEAN", "STD", "ZEROS", "NAN", "INF"}, "SHA256")};
    const bool has_names = !listing.readable_names.empty();
    if (has_names) {
      alignment += 'l';
      rows[0].emplace_back("READABLE NAME");
    }
    for (std::size_t index = 0; index < listing.tensors.size(); ++index) {
      const TensorInfo& tensor = *listing.tensors[index];
      const std::string slices = tensor.slices.empty() ? "" : " in " + counted(tensor.slices.size(), "slice");
      rows.push_back(
          row_of({printable(tensor.name), std::string(dtype_name(tensor.dtype)), shape_text(tensor.shape) + slices,
                  size_text(tensor.bytes)},
                 options_.roles ? listing.roles[index] : "",
                 options_.statistics ? statistics_as_cells(listing.statistics[index]) : std::vector<std::string>(),
                 options_.sha256 ? std::string_view(listing.sha256[index]) : ""));
      if (has_names) {
        rows.back().push_back(printable(listing.readable_names[index]));
      }
      if (rows.size() == kMostRows) {
        print_table(std::exchange(rows, {}), alignment);
      }
    }
    print_table(rows, alignment);
  }

  static void print_totals(const Listing& listing) {
    std::vector<std::vector<std::string>> rows;
    for (const Total& total : listing.by_role) {
      rows.push_back({std::string(total.role), counted(total.tensors, "tensor"), counted(total.elements, "element"),
                      size_text(total.bytes)});
    }
    print("\n");
    print_table(rows, "lrrr");
    const std::size_t all = listing.checkpoint.tensors().size();
    print_line(fmt::format(
        "{}{}, {}, {} in {} ({})", listing.total.tensors == all ? "" : fmt::format("{} of ", listing.total.tensors),
        counted(all, "tensor"), counted(listing.total.elements, "element"), size_text(listing.total.bytes),
        path_to_print(listing.checkpoint.path()), format_name(listing.checkpoint.format())));
  }

  std::string path_;
  ListOptions options_;
  bool json_ = false;
};

}  // namespace

void add_ls_subcommand(Subcommands& all) { all.push_back(std::make_unique<LsSubcommand>()); }

}  // namespace tensorkeep::cli
