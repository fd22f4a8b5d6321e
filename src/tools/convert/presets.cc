#include <fmt/ranges.h>

#include <array>

#include "core/text.h"
#include "tools/convert/rules.h"

namespace tensorkeep {
namespace {

struct Preset {
  std::string_view name;
  std::string_view rules;
};

// cmake/Presets.cmake makes the entries from the files in presets/.
constexpr std::array kPresets = std::to_array<Preset>({
#include "tools/presets.inc"
});

}  // namespace

std::string_view preset_rules(std::string_view name) {
  for (const Preset& preset : kPresets) {
    if (preset.name == name) {
      return preset.rules;
    }
  }
  throw InvalidArgumentError(
      fmt::format("{} is not a preset; these are: {}", quote(name), fmt::join(preset_names(), ", ")));
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  names.reserve(kPresets.size());
  for (const Preset& preset : kPresets) {
    names.emplace_back(preset.name);
  }
  return names;
}

}  // namespace tensorkeep
