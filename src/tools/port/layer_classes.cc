#include "tools/port/layer_classes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "storage/paths.h"

namespace tensorkeep::port {
namespace {

using NameWords = std::vector<std::string>;

/// The words of `name` from the last to the first, so that a shared ending is a shared start.
NameWords words_from_end(std::string_view name) {
  NameWords words = name_words(name);
  std::ranges::reverse(words);
  return words;
}

/// The one layer of `names` that has the most words in common with one of `spellings`, where either has no others.
std::optional<std::size_t> best_namesake(const std::vector<NameWords>& spellings,
                                         const std::vector<std::pair<NameWords, std::size_t>>& names) {
  std::size_t most = 1;
  std::set<std::size_t> best;
  for (const NameWords& words : spellings) {
    for (const auto& [other, layer] : names) {
      const std::size_t shared = std::ranges::mismatch(words, other).in1 - words.begin();
      const bool has_letters = std::any_of(words.begin(), words.begin() + shared, [](const std::string& word) {
        return std::isdigit(static_cast<unsigned char>(word[0])) == 0;
      });
      if (has_letters && shared >= most && shared == std::min(words.size(), other.size())) {
        best = shared > most ? std::set<std::size_t>() : best;
        best.insert(layer);
        most = shared;
      }
    }
  }
  return best.size() == 1 ? std::optional(*best.begin()) : std::nullopt;
}

}  // namespace

std::vector<LayerClass> split_by_mark(const LayerClass& whole, const LayerMark& mark) {
  std::map<std::string, LayerClass> by_mark;
  for (const std::size_t layer : whole.source) {
    by_mark[mark(true, layer)].source.push_back(layer);
  }
  for (const std::size_t layer : whole.module) {
    by_mark[mark(false, layer)].module.push_back(layer);
  }
  std::vector<LayerClass> parts;
  parts.reserve(by_mark.size());
  for (auto& [text, part] : by_mark) {
    parts.push_back(std::move(part));
  }
  return parts;
}

std::vector<LayerClass> split_by_names(const LayerClass& whole, const Model& source, const Model& module, bool exact) {
  std::vector<std::pair<NameWords, std::size_t>> names;
  for (const std::size_t layer : whole.module) {
    const std::string& name = module.layers[layer].name;
    names.emplace_back(words_from_end(exact ? name.substr(name.rfind('.') + 1) : name), layer);
  }
  std::vector<LayerClass> pairs;
  std::set<std::size_t> taken;
  for (const std::size_t index : whole.source) {
    const Layer& layer = source.layers[index];
    std::vector<NameWords> spellings = {words_from_end(exact ? base_name(layer.name) : layer.name)};
    for (std::size_t other = 0; !exact && other < layer.other_names.size(); ++other) {
      spellings.push_back(words_from_end(layer.other_names[other]));
    }
    const std::optional<std::size_t> namesake = best_namesake(spellings, names);
    if (!namesake || !taken.insert(*namesake).second ||
        (exact && std::ranges::count(names, std::pair(spellings[0], *namesake)) == 0)) {
      return {};
    }
    pairs.push_back({{index}, {*namesake}});
  }
  return whole.is_balanced() ? pairs : std::vector<LayerClass>();
}

std::vector<LayerClass> split_by_attributes(const LayerClass& whole, const Model& source, const Model& module) {
  const auto last_step = [](const std::string& name, char separator) {
    return fmt::format("{}", fmt::join(name_words(name.substr(name.rfind(separator) + 1)), " "));
  };
  const auto live_mark = [&](std::size_t layer) { return last_step(module.layers[layer].name, '.'); };
  const auto is_digit = [](char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; };
  LayerClass rest;
  std::vector<LayerClass> kept;
  for (const bool is_by_route : {false, true}) {
    std::vector<LayerClass> parts = split_by_mark(whole, [&](bool is_source, std::size_t layer) {
      const Layer& stored = source.layers[is_source ? layer : whole.source[0]];
      return !is_source ? live_mark(layer) : last_step(is_by_route ? stored.other_names.at(0) : stored.name, '/');
    });
    const auto is_named = [&](const LayerClass& part) {
      return part.is_balanced() && !live_mark(part.module[0]).empty() && !is_digit(live_mark(part.module[0])[0]);
    };
    if (parts.size() > 1 && std::ranges::all_of(parts, is_named)) {
      return parts;
    }
    // Where only some agree, a number may count from another start, and Keras makes up the names in its "layers".
    for (const LayerClass& part : is_by_route ? parts : std::vector<LayerClass>()) {
      const bool is_telling = is_named(part) && !is_digit(live_mark(part.module[0]).back()) &&
                              base_name(folder_of(source.layers[part.source[0]].other_names[0])) != "layers";
      (is_telling ? kept.emplace_back() : rest).join(part);
    }
  }
  if (!rest.source.empty()) {
    kept.push_back(std::move(rest));
  }
  return kept;
}

}  // namespace tensorkeep::port
