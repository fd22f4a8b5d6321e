#include "tensorkeep/convert.h"

#include <fmt/ranges.h>

#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"
#include "tools/common/destination.h"
#include "tools/convert/rules.h"

namespace tensorkeep::cli {
namespace {

/// Splits RE=TEXT at the first '=' that no backslash escapes.
ConvertOptions::Rename parse_rename(const std::string& argument) {
  for (std::size_t at = 0; at < argument.size(); at += argument[at] == '\\' ? 2 : 1) {
    if (argument[at] == '=') {
      return {argument.substr(0, at), argument.substr(at + 1)};
    }
  }
  throw InvalidArgumentError(fmt::format("--rename takes RE=TEXT, but {} has no '='", quote(argument)));
}

void print_mapping(const Conversion& conversion) {
  std::vector<std::vector<std::string>> rows;
  for (const Conversion::Written& tensor : conversion.written) {
    rows.push_back({printable(fmt::to_string(fmt::join(tensor.sources, " + "))), "->", printable(tensor.name),
                    std::string(dtype_name(tensor.dtype)), shape_text(tensor.shape), tensor.steps});
  }
  for (const Conversion::LeftOut& tensor : conversion.left_out) {
    rows.push_back({printable(tensor.name), "->", "(left out)", "", "", printable(tensor.reason)});
  }
  print_table(rows, "llllll");
}

class ConvertSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"convert", "Write a checkpoint in another format, or with other names, shapes or dtypes",
            R"(An RE is a regular expression that matches a whole name in SRC. Options that take one may be repeated.
DST is safetensors or npz if it ends that way, and otherwise a V2 prefix.

Examples:
  tensorkeep convert run model.safetensors --strip-optimizer --cast bfloat16
  tensorkeep convert run model.safetensors --from model
  tensorkeep convert run served/2 --like served/1
  tensorkeep convert served/1 small/ --strip-optimizer
  tensorkeep convert old.ckpt new --rename 'encoder/(.*)=backbone/\1' --dry-run
  tensorkeep convert bert_model.ckpt model.safetensors --preset bert
  tensorkeep convert model.safetensors bert_model.ckpt --preset bert --reverse)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("SRC", "PATH", source_, "The checkpoint to read");
    arguments.option("DST", "PATH", destination_, "The checkpoint to write");
    arguments.option("--format", "v1|v2|safetensors|npz", format_, "The format of DST");
    arguments.option("--from", "OBJECT", options_.from, "Take only this object, under the names that it has within it");
    arguments.option("--like", "TEMPLATE", options_.like,
                     "Write the values into a copy of this checkpoint or SavedModel");
    declare_name_filters(arguments, options_.include, options_.exclude);
    arguments.flag("--strip-optimizer", options_.strip_optimizer, "Leave out what only training needs");
    arguments.flag("--promote-averages", options_.promote_averages, "Store moving averages in place of their weights");
    arguments.option("--rename", "RE=TEXT", renames_,
                     R"(Rename the tensors that match; \1 in TEXT is the first group)");
    arguments.option("--transpose", "RE", options_.transpose, "Reverse the axes of the tensors that match");
    arguments.option("--cast", "DTYPE", cast_,
                     "Round the tensors of the same kind (floating, integer, complex) to DTYPE");
    arguments.option("--shards", "N", options_.shards, "Spread the tensors over N data files");
    arguments.option("--max-shard-mib", "N", max_shard_mib_, "Fill data files in turn, up to N MiB each");
    arguments.flag("--keep-slices", options_.keep_slices,
                   "In V1 and V2, keep a tensor's slices instead of joining them");
    arguments.option("--rules", "FILE", options_.rules, "Map tensors by a rules file");
    arguments.option("--preset", fmt::to_string(fmt::join(preset_names(), "|")), options_.preset,
                     "Map TensorFlow's release of this model to Hugging Face's layout");
    arguments.flag("--reverse", options_.reverse, "Apply the rules or the preset from right to left");
    arguments.flag("--strict", options_.strict,
                   "Refuse a tensor that no rule matches, or a weight with no counterpart");
    arguments.flag("--dry-run", options_.dry_run, "Show what would become of each tensor, and write nothing");
    arguments.flag("--force", options_.force, "Replace DST if it exists");
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    options_.format = format_.empty() ? std::nullopt : std::optional(parse_format(format_));
    options_.cast = cast_.empty() ? std::nullopt : std::optional(parse_numeric_dtype(cast_));
    options_.max_shard_bytes = static_cast<std::uint64_t>(max_shard_mib_) << 20U;
    for (const std::string& rename : renames_) {
      options_.rename.push_back(parse_rename(rename));
    }
    const Conversion conversion = convert(source_, destination_, options_);
    if (options_.dry_run) {
      print_mapping(conversion);
    }
    print_line(fmt::format(
        "{} {} to {} ({}){}", options_.dry_run ? "would write" : "wrote", counted(conversion.written.size(), "tensor"),
        path_to_print(conversion.path), format_name(conversion.format),
        conversion.left_out.empty() ? "" : fmt::format("; {} left out", conversion.left_out.size())));
    return kExitFine;
  }

 private:
  std::string source_;
  std::string destination_;
  std::string format_;
  std::string cast_;
  std::vector<std::string> renames_;
  int max_shard_mib_ = 0;
  ConvertOptions options_;
};

}  // namespace

void add_convert_subcommand(Subcommands& all) { all.push_back(std::make_unique<ConvertSubcommand>()); }

}  // namespace tensorkeep::cli
