#include "tools/port/symmetry.h"

#include <algorithm>
#include <array>
#include <map>

namespace tensorkeep::port {

// Steps and layers are nodes. Nodes that look alike get one colour, and colours are split by those of their neighbours
// until nothing changes.
bool are_interchangeable(const Model& source, const std::vector<std::size_t>& layers,
                         const std::vector<std::size_t>& colours) {
  const std::size_t steps = source.steps.size();
  std::vector<std::vector<std::array<std::size_t, 2>>> neighbours(steps + source.layers.size());
  const auto link = [&](std::size_t from, std::size_t to, std::size_t label) {
    neighbours[from].push_back({to, 2 * label});
    neighbours[to].push_back({from, 2 * label + 1});
  };
  std::vector<std::size_t> colour;
  std::map<std::string_view, std::size_t> configurations;
  for (const Step& step : source.steps) {
    for (std::size_t index = 0; index < step.inputs.size(); ++index) {
      link(step.inputs[index], colour.size(), step.is_ordered || step.layer ? index + 1 : 1);
    }
    if (step.layer) {
      link(steps + *step.layer, colour.size(), 0);
    }
    colour.push_back(configurations.emplace(step.configuration, configurations.size()).first->second);
  }
  for (const std::size_t given : colours) {
    colour.push_back(steps + given);
  }

  const auto are_alike = [&] {
    return std::ranges::all_of(layers,
                               [&](std::size_t layer) { return colour[steps + layer] == colour[steps + layers[0]]; });
  };
  for (std::size_t count = 0; are_alike();) {
    std::map<std::vector<std::array<std::size_t, 2>>, std::size_t> surroundings;
    std::vector<std::size_t> next;
    for (auto around : neighbours) {
      for (auto& [node, label] : around) {
        node = colour[node];
      }
      std::ranges::sort(around);
      around.push_back({colour[next.size()], 0});
      next.push_back(surroundings.emplace(std::move(around), surroundings.size()).first->second);
    }
    if (std::exchange(count, surroundings.size()) == surroundings.size()) {
      return true;
    }
    colour = std::move(next);
  }
  return false;
}

}  // namespace tensorkeep::port
