#include "tools/common/description.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "checkpoint/open_checkpoint.h"
#include "core/text.h"
#include "engine/annotations.h"
#include "objects/object_tensors.h"

namespace tensorkeep {
namespace {

std::span<const Annotations::Label> labels_of(const Reader& reader) {
  const Annotations* annotations = OpenCheckpoint::of(reader).source().annotations();
  return annotations == nullptr ? std::span<const Annotations::Label>() : annotations->labels;
}

Role role_of(Annotations::Purpose purpose) {
  switch (purpose) {
    case Annotations::Purpose::kWeights:
      return Role::kWeights;
    case Annotations::Purpose::kOptimizer:
      return Role::kOptimizer;
    case Annotations::Purpose::kMovingAverage:
      return Role::kMovingAverage;
    default:
      return Role::kOther;
  }
}

}  // namespace

Description::Description(Reader reader, DamagedGraph damaged) : reader_(std::move(reader)) {
  read_objects(damaged);
  describe();
}

Description::Description(Reader reader, train::ObjectGraph graph)
    : reader_(std::move(reader)), objects_(std::in_place, reader_, std::move(graph)) {
  describe();
}

void Description::describe() {
  if (objects_) {
    purposes_ = find_purposes_in_graph(reader_, *objects_);
    choose_names();
  } else if (!labels_of(reader_).empty()) {
    take_annotations();
  } else {
    purposes_ = find_purposes_by_name(reader_);
  }
  const NameHints hints;
  for (std::size_t tensor = 0; tensor < size(); ++tensor) {
    const ObjectPlace* where = place(tensor);
    hints.refine(purposes_[tensor], info(tensor),
                 where == nullptr || where->is_listed ? name(tensor) : unescaped_path(where->route));
    if (info(tensor).name == train::kObjectGraphKey || info(tensor).name == train::kMetadataKey) {
      purposes_[tensor] = {.role = Role::kOther, .is_structure = true};
    }
  }
  index_.reserve(names_.size());
  for (std::size_t tensor = 0; tensor < names_.size(); ++tensor) {
    index_.emplace(names_[tensor], tensor);
  }
  for (std::size_t tensor = 0; tensor < names_.size(); ++tensor) {
    if (const ObjectPlace* where = place(tensor)) {
      const std::string path = where->path();
      for (const std::string& spelling : {path, unescaped_path(path)}) {
        if (spelling != names_[tensor]) {
          index_.try_emplace(spelling, tensor);
        }
      }
      for (const std::string& tied : where->tied_paths) {
        index_.emplace(unescaped_path(tied), tensor);
      }
    }
  }
}

bool Description::may_have_names(const Reader& reader) {
  return reader.find(train::kObjectGraphKey) != nullptr || !labels_of(reader).empty();
}

void Description::read_objects(DamagedGraph damaged) {
  try {
    if (std::optional<train::ObjectGraph> graph = train::read_object_graph(reader_)) {
      objects_.emplace(reader_, std::move(*graph));
    }
  } catch (const Error&) {
    if (damaged == DamagedGraph::kThrow) {
      throw;
    }
  }
}

void Description::choose_names() {
  const auto has_telling_name = [&](std::size_t tensor) {
    const ObjectPlace* where = place(tensor);
    return where != nullptr && !purposes_[tensor].is_copy && where->own_name.find('/') != std::string::npos;
  };
  std::unordered_map<std::string, int> uses;
  uses.reserve(size());
  names_.reserve(size());
  for (std::size_t tensor = 0; tensor < size(); ++tensor) {
    const ObjectPlace* where = place(tensor);
    const std::string& path = names_.emplace_back(where != nullptr ? where->path() : info(tensor).name);
    ++uses[path];
    if (has_telling_name(tensor) && where->own_name != path) {
      ++uses[where->own_name];
    }
  }
  for (std::size_t tensor = 0; tensor < size(); ++tensor) {
    const ObjectPlace* where = place(tensor);
    if (where == nullptr) {
      continue;
    }
    if (has_telling_name(tensor) && uses[where->own_name] == 1) {
      names_[tensor] = where->own_name;
    } else if (std::string plain = unescaped_path(names_[tensor]);
               plain != names_[tensor] && uses.emplace(plain, 1).second) {
      names_[tensor] = std::move(plain);
    }
  }
}

void Description::take_annotations() {
  for (const Annotations::Label& label : labels_of(reader_)) {
    const Role role = role_of(label.purpose);
    const bool is_text = holds_strings(info(names_.size()).dtype);
    names_.push_back(label.readable);
    purposes_.push_back({.role = role,
                         .is_training_state = role == Role::kOptimizer || role == Role::kMovingAverage,
                         .is_structure = role == Role::kOther && is_text,
                         .weight = label.average_of});
  }
}

const ObjectPlace* Description::place(std::size_t tensor) const {
  if (!objects_) {
    return nullptr;
  }
  const std::optional<ObjectPlace>& found = objects_->places[tensor];
  return found ? &*found : nullptr;
}

std::vector<std::string> Description::spellings(std::size_t tensor) const {
  std::vector<std::string> all = {name(tensor)};
  const auto add = [&](const std::string& spelling) {
    if (std::ranges::find(all, spelling) == all.end()) {
      all.push_back(spelling);
    }
  };
  if (const ObjectPlace* where = place(tensor)) {
    add(unescaped_path(where->path()));
    add(where->path());
  }
  add(info(tensor).name);
  return all;
}

bool Description::is_kept(const NameFilter& filter, std::size_t tensor) const {
  return filter.keeps_all() || filter.keeps(spellings(tensor));
}

std::optional<std::size_t> Description::find(std::string_view spelling) const {
  if (const TensorInfo* tensor = reader_.find(spelling)) {
    return position_of(*tensor);
  }
  const auto found = index_.find(std::string(spelling));
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

std::size_t Description::require(std::string_view spelling) const {
  if (const std::optional<std::size_t> tensor = find(spelling)) {
    return *tensor;
  }
  throw NotFoundError(
      fmt::format("{}: there is no tensor {}{}", reader_.path(), quote(spelling), suggestion(spelling)));
}

std::string Description::suggestion(std::string_view text) const {
  std::vector<std::string_view> readable(names_.begin(), names_.end());
  std::vector<std::string_view> keys;
  for (const TensorInfo& tensor : reader_.tensors()) {
    keys.push_back(tensor.name);
  }
  // A mistyped key is answered with keys, and anything else with readable names if any is near.
  const std::string found = text.find(".ATTRIBUTES") != std::string_view::npos ? "" : suggest_names(text, readable);
  return found.empty() ? suggest_names(text, keys) : found;
}

void Description::refuse_unknown_object(std::string_view path) const {
  // The objects that lie as deep as the one that was asked for are the likely ones.
  const auto depth = std::ranges::count(path, '/');
  std::set<std::string> objects;
  for (std::size_t tensor = 0; tensor < size(); ++tensor) {
    const std::string whole = place(tensor) != nullptr ? unescaped_path(place(tensor)->path()) : name(tensor);
    const std::vector<std::string_view> steps = split_at(whole, '/');
    if (const auto length = std::min(depth + 1, std::ssize(steps) - 1); length > 0) {
      objects.insert(fmt::to_string(fmt::join(steps.begin(), steps.begin() + length, "/")));
    }
  }
  std::string hint = suggest_names(path, {objects.begin(), objects.end()});
  if (hint.empty() && !objects.empty()) {
    std::vector<std::string> all;
    std::ranges::transform(objects, std::back_inserter(all), quote);
    hint = listed_briefly("; it has", all);
  }
  throw NotFoundError(fmt::format("{} has no object at {}{}", reader_.path(), quote(path), hint));
}

std::string Description::with_names(std::string_view message) const {
  const std::vector<std::string_view> parts = split_at(message, '\'');
  std::string named(parts[0]);
  for (std::size_t index = 1; index < parts.size(); ++index) {
    named += '\'';
    const TensorInfo* tensor = index > 1 ? reader_.find(parts[index - 1]) : nullptr;
    if (tensor != nullptr && name(position_of(*tensor)) != tensor->name) {
      const std::string addition = fmt::format(" ({})", printable(name(position_of(*tensor))));
      named += parts[index].starts_with(addition) ? "" : addition;
    }
    named += parts[index];
  }
  return named;
}

}  // namespace tensorkeep
