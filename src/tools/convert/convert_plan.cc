#include "tools/convert/convert_plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "storage/files.h"
#include "tensor/cast.h"

namespace tensorkeep {
namespace {

std::string read_rules_file(const std::string& path, const IoOptions& io) {
  constexpr std::uint64_t kLargestRulesFile = std::uint64_t{16} << 20U;
  try {
    return read_file(*storage_for(path, io), path, kLargestRulesFile);
  } catch (const NotFoundError&) {
    throw InvalidArgumentError(fmt::format("{}: there is no such rules file", path));
  }
}

}  // namespace

ConvertRequest::ConvertRequest(const ConvertOptions& given)
    : options(given),
      include(given.include.begin(), given.include.end()),
      exclude(given.exclude.begin(), given.exclude.end()),
      transpose(given.transpose.begin(), given.transpose.end()) {
  for (const ConvertOptions::Rename& one : options.rename) {
    rename.emplace_back(one.pattern).check_replacement(one.replacement);
  }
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

ConvertPlan::ConvertPlan(Reader source, Format target)
    : reader(std::move(source)),
      format(target),
      graph(train::read_object_graph(reader)),
      cast_lost(reader.tensors().size()) {
  if (graph) {
    places = find_object_places(reader, *graph);
    keeps_graph = !is_export(format);
  }
}

std::vector<std::string> ConvertPlan::names_of(std::size_t tensor) const {
  const std::string& key = reader.tensors()[tensor].name;
  const ObjectPlace* place = place_of(tensor);
  if (place == nullptr) {
    return {key};
  }
  return keeps_graph ? std::vector{place->path(), key, place->readable}
                     : std::vector{place->readable, place->path(), key};
}

std::vector<std::string> ConvertPlan::renamable_names_of(std::size_t tensor) const {
  std::vector<std::string> names = names_of(tensor);
  if (const ObjectPlace* place = place_of(tensor); keeps_graph && place != nullptr) {
    names.resize(place->is_slot ? 0 : 2);
  }
  return names;
}

const ObjectPlace* ConvertPlan::place_of(std::size_t tensor) const {
  if (!graph) {
    return nullptr;
  }
  const std::optional<ObjectPlace>& place = places[tensor];
  return place ? &*place : nullptr;
}

void ConvertPlan::leave_out(std::size_t tensor, std::string reason) {
  left_out.push_back({reader.tensors()[tensor].name, std::move(reason)});
}

void ConvertPlan::refuse_unmatched(const std::string& what) const {
  std::string example;
  if (const std::size_t count = reader.tensors().size(); count > 0) {
    const std::size_t tensor = inputs.empty() ? count / 2 : inputs[inputs.size() / 2].tensor;
    example = fmt::format("; it must match a whole name, such as {}", quote(names_of(tensor)[0]));
  }
  if (keeps_graph && what.starts_with("rename")) {
    example +=
        ". TensorFlow restores objects by their paths, so only those can be renamed, not a variable's own name; "
        "`tensorkeep tree` shows them";
  }
  throw InvalidArgumentError(fmt::format("{}: {} matches no tensor{}", reader.path(), what, example));
}

bool TrackedPatterns::match_any(std::span<const std::string> names) {
  bool any = false;
  for (std::size_t index = 0; index < patterns_.size(); ++index) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return patterns_[index].matches(name); })) {
      any = true;
      matched_[index] = true;
    }
  }
  return any;
}

std::optional<std::string> TrackedPatterns::rewrite(std::span<const std::string> names,
                                                    std::span<const ConvertOptions::Rename> renames) {
  for (std::size_t index = 0; index < patterns_.size(); ++index) {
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
      plan.refuse_unmatched(fmt::format("{} {}", option_, quote(patterns_[index].expression())));
    }
  }
}

}  // namespace tensorkeep
