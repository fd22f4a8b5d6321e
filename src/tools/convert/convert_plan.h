#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/table.h"
#include "tensorkeep/convert.h"
#include "tools/common/description.h"
#include "tools/common/tensor_expression.h"
#include "tools/convert/convert_scope.h"
#include "tools/convert/rules.h"

/// The stages of a conversion: select the inputs, map them to outputs, and bring the object graph into line.
namespace tensorkeep {

/// Whether `format` holds only whole tensors under plain names: no slices and no object graph.
inline bool is_export(Format format) { return !driver_of(format).is_tensorflows; }

/// The patterns and rules of ConvertOptions, compiled, so that a wrong call is refused before a checkpoint is opened.
struct ConvertRequest {
  explicit ConvertRequest(const ConvertOptions& given);

  const ConvertOptions& options;
  PatternSet include;
  PatternSet exclude;
  PatternSet rename;
  PatternSet transpose;
  std::vector<Rule> rules;
};

/// A tensor of the source that is kept. Tensors are given by their position in Reader::tensors.
struct ConvertInput {
  std::size_t tensor = 0;
  /// The one that supplies the numbers: itself, or its moving average.
  std::size_t value = 0;
  /// A name that it takes in place of its own, if not empty.
  std::string name{};
};

struct ConvertOutput {
  Conversion::Written written;
  Lazy value;
  /// The first tensor that it is made from. A constant that a rule makes has none.
  std::optional<std::size_t> tensor{};
  /// Whether it is all that is made from just that tensor, and so stands for the same object.
  bool is_sole = true;
  /// Whether an option or a rule chose its name.
  bool is_renamed = false;
  bool keeps_layout = true;
  /// Whether zeros are stored in place of its value, in bytes that all such outputs share.
  bool is_blank = false;
};

/// What the stages share. Values refer to it, so it stays in one place.
struct ConvertPlan {
  /// `from` is as in ConvertOptions. Without `may_keep_graph`, outputs have readable names whatever the format.
  ConvertPlan(Description source, Format target, const std::string& from = "", bool may_keep_graph = true);
  ConvertPlan(const Reader& source, Format target) : ConvertPlan(Description(source), target) {}

  /// The names that a pattern may match for an input, in the order in which to try them.
  std::vector<std::string> names_of(const ConvertInput& input) const;

  /// Those from which a new name may be made. In a graph that is a path, and a slot has none: it follows its variable.
  std::vector<std::string> renamable_names_of(const ConvertInput& input) const;

  /// Its readable name, quoted for a message.
  std::string quoted(std::size_t tensor) const;
  std::string quoted(const ConvertInput& input) const;
  /// That of the tensor which it is made from.
  std::string quoted(const ConvertOutput& output) const;

  void leave_out(std::size_t tensor, std::string reason);

  /// Throws an InvalidArgumentError that says that `what` matches no tensor, and shows the names nearest to `typed`.
  [[noreturn]] void refuse_unmatched(const std::string& what, std::string_view typed) const;

  ConvertScope scope;
  const Description& tensors = scope.tensors;
  const Reader& reader = tensors.reader();
  Format format;
  /// Whether the result is an object checkpoint too.
  bool keeps_graph = false;
  /// Whether outputs are called by readable names and not by keys.
  bool uses_readable_names = false;

  /// The values of a tensor: the stored ones, unless another tool supplies its own.
  std::function<Lazy(const TensorInfo&)> value_of = [this](const TensorInfo& tensor) {
    return lazy_stored(reader, tensor);
  };
  /// What the result is to have, if its format can.
  std::map<std::string, std::string> metadata;
  /// Sorted names of tensors that cannot be read, and so are left out.
  std::span<const std::string> lost;
  /// Whether the user could have asked for moving averages to be promoted.
  bool offers_promotion = false;
  /// Whether the source is a template, all of whose keys are wanted.
  bool is_template = false;
  /// Whether the outputs are not written themselves, but supply the values of a template.
  bool fills_template = false;

  std::vector<ConvertInput> inputs;
  std::vector<ConvertOutput> outputs;
  std::vector<Conversion::LeftOut> left_out;
  /// The value of an object graph that was edited, for the one output that has no value of its own.
  std::optional<Tensor> edited_graph;
  /// For each tensor, whether a cast of it has met a value that the new dtype cannot express.
  std::vector<std::atomic<bool>> cast_lost;
  Spill spill;
};

/// The patterns of one option, and whether each has matched.
class TrackedPatterns {
 public:
  TrackedPatterns(const PatternSet& patterns, std::string_view option)
      : patterns_(patterns), option_(option), matched_(patterns.size()) {}

  /// Whether any pattern matches any of `names`.
  bool match_any(std::span<const std::string> names);

  /// What the first pattern that matches makes of the first name that it matches, given a replacement for each.
  std::optional<std::string> rewrite(std::span<const std::string> names,
                                     std::span<const ConvertOptions::Rename> renames);

  void require_each_matched(const ConvertPlan& plan) const;

 private:
  const PatternSet& patterns_;
  std::string_view option_;
  std::vector<bool> matched_;
};

/// Runs all the stages, and writes the result. The destination must have passed check_destination.
Conversion execute(const ConvertRequest& request, ConvertPlan& plan, const std::string& destination);

/// The first half of `execute`: runs the stages below, and leaves `outputs` sorted by their names, which are distinct.
void plan_outputs(const ConvertRequest& request, ConvertPlan& plan);

/// The second half: checks that the format can hold the outputs and, unless it is a dry run, writes them.
Conversion write_outputs(const ConvertOptions& options, ConvertPlan& plan, const std::string& destination);

/// Throws InvalidArgumentError unless the graph of the SavedModel in `folder` can restore the outputs.
void require_fit_to_saved_model(const ConvertPlan& plan, Storage& storage, const std::string& folder);

/// Names the tensors in which a cast has met values that it could not express.
void warn_of_lossy_casts(const ConvertPlan& plan, const IoOptions& io);

/// Fills `inputs`. The tensor that holds the object graph is never among them.
void select_inputs(const ConvertRequest& request, ConvertPlan& plan);

/// Fills `outputs`. If the graph is kept, a renamed output's name is a path in it, until edit_object_graph has run.
void map_inputs(const ConvertRequest& request, ConvertPlan& plan);

/// Edits the graph so that it leads to just the outputs, names each output by its key there, and leaves out the slots
/// of variables that are gone. Returns the new graph's bytes, or nothing if the stored ones still hold.
std::optional<std::string> edit_object_graph(ConvertPlan& plan, bool strip_optimizer);

/// Converts `source` into a copy of the checkpoint or SavedModel at `like`.
Conversion convert_like(const ConvertRequest& request, const Reader& source, const std::string& like,
                        const std::string& destination);

}  // namespace tensorkeep
