#include "tensorkeep/arithmetic.h"

#include <fmt/core.h>

#include "cli/json.h"
#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"
#include "tensor/box.h"

namespace tensorkeep::cli {
namespace {

/// Where `position` is in a tensor of `shape`: "[3, 1]".
std::string index_text(const Shape& shape, std::int64_t position) {
  Shape index;
  for (const std::vector<Box> boxes = boxes_of_run(shape, position, 1); const Extent& extent : boxes[0]) {
    index.push_back(extent.start);
  }
  return shape_text(index);
}

std::string describe_difference(const TensorDifference& found) {
  if (found.a == nullptr || found.b == nullptr) {
    const TensorInfo& only = found.a != nullptr ? *found.a : *found.b;
    return fmt::format("only in {}: {} {}", found.a != nullptr ? "A" : "B", dtype_name(only.dtype),
                       shape_text(only.shape));
  }
  std::string text;
  const auto add = [&](const std::string& clause) { text += (text.empty() ? "" : "; ") + clause; };
  if (found.a->dtype != found.b->dtype) {
    add(fmt::format("dtype {} in A, {} in B", dtype_name(found.a->dtype), dtype_name(found.b->dtype)));
  }
  if (found.a->shape != found.b->shape) {
    add(fmt::format("shape {} in A, {} in B", shape_text(found.a->shape), shape_text(found.b->shape)));
  }
  if (const std::optional<ValueDifference>& values = found.values) {
    const std::int64_t count = element_count(found.a->shape);
    add(values->differing == 0 ? "the values agree"
                               : fmt::format("{} of {} different", values->differing, counted(count, "value")));
    if (values->largest != 0) {
      add(fmt::format("largest difference {:.6g} at {}; largest relative {:.3g}", values->largest,
                      index_text(found.a->shape, values->position), values->largest_relative));
    } else if (values->differing != 0) {
      add("the first at " + index_text(found.a->shape, values->position));
    }
  }
  return text;
}

std::string side_as_json(const TensorInfo* tensor) {
  return tensor == nullptr
             ? "null"
             : fmt::format(R"({{"dtype": "{}", "shape": {}}})", dtype_name(tensor->dtype), shape_text(tensor->shape));
}

std::string values_as_json(const std::optional<ValueDifference>& values) {
  return !values ? "null"
                 : fmt::format(R"({{"differing": {}, "largest": {}, "largest_relative": {}, "position": {}}})",
                               values->differing, json_number(values->largest), json_number(values->largest_relative),
                               values->position);
}

class DiffSubcommand : public Subcommand {
 public:
  About about() const override {
    return {
        "diff", "Compare two checkpoints of any format",
        R"(Two numbers agree if |a - b| <= atol + rtol * |b|; both tolerances are 0 by default. A NaN agrees with a NaN.
Tensors are paired by what they are, not by their keys. Exits with 1 if any tensor, shape, dtype or value differs.

Examples:
  tensorkeep diff run/model.ckpt-100 run/model.ckpt-200
  tensorkeep diff run half.safetensors --ignore-dtypes --rtol 1e-3 --atol 1e-7)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("A", "A", a_, "One checkpoint");
    arguments.option("B", "B", b_, "The other");
    arguments.option("--atol", "X", atol_, "The absolute tolerance");
    arguments.option("--rtol", "X", rtol_, "The tolerance relative to B's value");
    arguments.flag("--ignore-dtypes", options_.ignore_dtypes,
                   "Let tensors of different dtypes agree if their values do");
    declare_name_filters(arguments, options_.include, options_.exclude);
    arguments.flag("--json", json_, "Print JSON");
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    options_.atol = atol_.value_or(0);
    options_.rtol = rtol_.value_or(0);
    const Diff result = diff(a_, b_, options_);
    if (json_) {
      print_json(result);
    } else {
      print_text(result);
    }
    return result.differences.empty() ? kExitFine : kExitFailed;
  }

 private:
  static void print_text(const Diff& result) {
    print_line(fmt::format("A: {}\nB: {}", path_to_print(result.a.path()), path_to_print(result.b.path())));
    for (const TensorDifference& found : result.differences) {
      print_line(fmt::format("{}: {}{}", printable(found.name()), describe_difference(found),
                             readable_remark(found.name(), found.readable_name)));
    }
    if (result.skipped != 0) {
      print_line(
          fmt::format("Not compared: {} of training state and bookkeeping, of a kind that one side does not keep",
                      counted(result.skipped, "tensor")));
    }
    const std::string all = counted(result.agreeing + result.differences.size(), "tensor");
    print_line(fmt::format("{}{}",
                           result.differences.empty()
                               ? "The same in " + all
                               : fmt::format("Different in {} of {}", result.differences.size(), all),
                           result.largest == 0 ? "" : fmt::format("; largest difference {:.6g}", result.largest)));
  }

  static void print_json(const Diff& result) {
    print(fmt::format(R"({{"a": {}, "b": {}, "same": {}, "agreeing": {}, "largest": {}, "skipped": {}, )"
                      R"("differences": {{)",
                      json_string(without_credentials(result.a.path())),
                      json_string(without_credentials(result.b.path())), result.differences.empty(), result.agreeing,
                      json_number(result.largest), result.skipped));
    for (const TensorDifference& found : result.differences) {
      print(fmt::format(R"({}  {}: {{"a": {}, "b": {}, "values": {}, "readable_name": {}}})",
                        &found == result.differences.data() ? "\n" : ",\n", json_string(found.name()),
                        side_as_json(found.a), side_as_json(found.b), values_as_json(found.values),
                        json_string(found.readable_name)));
    }
    print("}}\n");
  }

  std::string a_;
  std::string b_;
  std::optional<double> atol_;
  std::optional<double> rtol_;
  DiffOptions options_;
  bool json_ = false;
};

class AverageSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"average", "Write the mean of several checkpoints",
            R"(Floating values are summed in float64 and stored in their own dtype. Integers, booleans, strings
and counters come from the last input.

Examples:
  tensorkeep average run/ckpt-8 run/ckpt-9 -o mean/ckpt
  tensorkeep average run --last 5 -o mean/ckpt)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("SRC", "SRC", sources_, "The checkpoints, or with --last one training folder");
    arguments.option("-o,--output", "DST", destination_, "Required: a V2 prefix, or a .safetensors or .npz file");
    arguments.option("--last", "N", options_.last, "Take the folder's last N checkpoints");
    declare_name_filters(arguments, options_.include, options_.exclude);
    arguments.flag("--force", options_.force, "Replace DST if it exists");
  }

  int run(const IoOptions& io) override {
    if (destination_.empty()) {
      throw InvalidArgumentError("say where to write the average, with -o DST");
    }
    options_.io = io;
    const Average result = average(sources_, destination_, options_);
    for (const std::string& source : result.sources) {
      print_line("  " + path_to_print(source));
    }
    print_line(fmt::format("Wrote {}: {} averaged over {}, and {} taken from the last", path_to_print(result.path),
                           counted(result.averaged, "tensor"), counted(result.sources.size(), "checkpoint"),
                           result.copied));
    return kExitFine;
  }

 private:
  std::vector<std::string> sources_;
  std::string destination_;
  AverageOptions options_;
};

}  // namespace

void add_arithmetic_subcommands(Subcommands& all) {
  all.push_back(std::make_unique<DiffSubcommand>());
  all.push_back(std::make_unique<AverageSubcommand>());
}

}  // namespace tensorkeep::cli
