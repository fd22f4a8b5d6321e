#include "tools/convert/convert_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "core/text.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensor/cast.h"

namespace tensorkeep {
namespace {

std::string read_rules_file(const std::string& path, const IoOptions& io) {
  constexpr std::uint64_t kLargestRulesFile = std::uint64_t{16} << 20U;
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  if (io.storage || is_url(path) || is_folder(*storage, path)) {
    if (is_file(*storage, path)) {
      return read_file(*storage, path, kLargestRulesFile);
    }
  } else if (std::ifstream stream(path, std::ios::binary); stream) {
    // A stream, unlike Storage, also reads from a pipe.
    std::string text;
    for (char next = 0; text.size() <= kLargestRulesFile && stream.get(next);) {
      text += next;
    }
    if (text.size() > kLargestRulesFile) {
      throw UnsupportedError(fmt::format("{}: it is past the limit of {} bytes", path, kLargestRulesFile));
    }
    return text;
  }
  throw InvalidArgumentError(fmt::format("{}: there is no such rules file, or it cannot be read", path));
}

std::vector<NamePattern> patterns_of_renames(std::span<const ConvertOptions::Rename> renames) {
  std::vector<NamePattern> patterns;
  for (const ConvertOptions::Rename& one : renames) {
    patterns.emplace_back(one.pattern).check_replacement(one.replacement);
  }
  return patterns;
}

}  // namespace

ConvertRequest::ConvertRequest(const ConvertOptions& given)
    : options(given),
      include(given.include),
      exclude(given.exclude),
      rename(patterns_of_renames(given.rename)),
      transpose(given.transpose) {
  if (options.cast && !is_numeric(*options.cast)) {
    throw InvalidArgumentError(fmt::format("nothing can be cast to {}", dtype_name(*options.cast)));
  }
  if (!options.rules.empty()) {
    rules = parse_rules(read_rules_file(options.rules, options.io), options.rules, options.reverse);
  }
  if (!options.preset.empty()) {
    std::ranges::move(parse_rules(preset_rules(options.preset), "preset " + options.preset, options.reverse),
                      std::back_inserter(rules));
  }
  if (options.reverse && rules.empty()) {
    throw InvalidArgumentError("only a rules file or a preset can be reversed, and neither is given");
  }
}

ConvertPlan::ConvertPlan(Description source, Format target, const std::string& from, bool may_keep_graph)
    : scope(find_scope(std::move(source), from, may_keep_graph && !is_export(target))),
      format(target),
      keeps_graph(scope.has_graph && may_keep_graph && !is_export(target)),
      uses_readable_names(tensors.has_names() ? !keeps_graph : !may_keep_graph || is_export(target)),
      metadata(OpenCheckpoint::of(reader).source().metadata()),
      cast_lost(tensors.size()) {}

std::vector<std::string> ConvertPlan::names_of(const ConvertInput& input) const {
  std::vector<std::string> names = renamable_names_of(input);
  if (keeps_graph) {
    std::ranges::move(tensors.spellings(input.tensor), std::back_inserter(names));
  }
  return names;
}

std::vector<std::string> ConvertPlan::renamable_names_of(const ConvertInput& input) const {
  if (const ObjectPlace* place = tensors.place(input.tensor); keeps_graph && place != nullptr) {
    return place->is_slot ? std::vector<std::string>()
                          : std::vector{place->path(), tensors.info(input.tensor).name, unescaped_path(place->path())};
  }
  std::vector<std::string> names = tensors.spellings(input.tensor);
  if (!input.name.empty()) {
    // The second name of tied weights does not answer to the first.
    names.resize(scope.is_subgraph ? 0 : names.size());
    names.insert(names.begin(), input.name);
  }
  return names;
}

std::string ConvertPlan::quoted(std::size_t tensor) const { return quote(tensors.name(tensor)); }

std::string ConvertPlan::quoted(const ConvertInput& input) const {
  return input.name.empty() ? quoted(input.tensor) : quote(input.name);
}

std::string ConvertPlan::quoted(const ConvertOutput& output) const {
  return output.tensor ? quoted(*output.tensor) : "the constant of a rule";
}

void ConvertPlan::leave_out(std::size_t tensor, std::string reason) {
  left_out.push_back({tensors.info(tensor).name, std::move(reason)});
}

void ConvertPlan::refuse_unmatched(const std::string& what, std::string_view typed) const {
  std::string hint;
  if (tensors.size() > 0) {
    const ConvertInput example = inputs.empty() ? ConvertInput{tensors.size() / 2} : inputs[inputs.size() / 2];
    hint = fmt::format("; it must match a whole name, such as {}", quote(names_of(example)[0]));
  }
  if (keeps_graph && what.starts_with("rename")) {
    hint +=
        ". TensorFlow restores objects by their paths, so only those can be renamed, not a variable's own name; "
        "`tensorkeep tree` shows them";
  } else if (!tensors.find(typed)) {
    hint += tensors.suggestion(typed);
  }
  throw InvalidArgumentError(fmt::format("{}: {} matches no tensor{}", reader.path(), what, hint));
}

bool TrackedPatterns::match_any(std::span<const std::string> names) {
  const std::vector<std::size_t> found = patterns_.matching(names);
  for (const std::size_t index : found) {
    matched_[index] = true;
  }
  return !found.empty();
}

std::optional<std::string> TrackedPatterns::rewrite(std::span<const std::string> names,
                                                    std::span<const ConvertOptions::Rename> renames) {
  for (const std::size_t index : patterns_.matching(names)) {
    for (const std::string& name : names) {
      if (std::optional<std::string> renamed = patterns_[index].rewrite(name, renames[index].replacement)) {
        matched_[index] = true;
        return renamed;
      }
    }
  }
  return std::nullopt;
}

void TrackedPatterns::require_each_matched(const ConvertPlan& plan) const {
  for (std::size_t index = 0; index < patterns_.size(); ++index) {
    if (!matched_[index]) {
      const std::string& typed = patterns_[index].expression();
      plan.refuse_unmatched(fmt::format("{} {}", option_, quote(typed)), typed);
    }
  }
}

}  // namespace tensorkeep
