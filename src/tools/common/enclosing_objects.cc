#include "tools/common/enclosing_objects.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/text.h"

namespace tensorkeep {

std::vector<std::string> find_enclosing_objects(std::span<const std::string> outer,
                                                std::span<const std::string> inner) {
  constexpr int kDeepest = 8;
  const std::unordered_set<std::string_view> wanted(inner.begin(), inner.end());
  std::map<std::string_view, std::size_t> counts;
  std::size_t most = 0;
  for (const std::string_view path : outer) {
    std::size_t slash = path.find('/');
    for (int depth = 0; depth < kDeepest && slash != std::string_view::npos; ++depth) {
      if (wanted.contains(path.substr(slash + 1))) {
        most = std::max(most, ++counts[path.substr(0, slash + 1)]);
      }
      slash = path.find('/', slash + 1);
    }
  }
  std::vector<std::string> best;
  for (const auto& [object, count] : counts) {
    if (count == most && 2 * count > wanted.size()) {
      best.emplace_back(object);
    }
  }
  return best;
}

std::string fits_several(std::span<const std::string> objects, const Description& checkpoint) {
  const auto spelled = [](std::string_view object) { return quote(object.substr(0, object.size() - 1)); };
  return fmt::format("the weights fit both {} and {} in {}", spelled(objects[0]), spelled(objects[1]),
                     checkpoint.reader().path());
}

std::vector<std::optional<std::size_t>> find_by_names(std::span<const std::string> names,
                                                      const Description& checkpoint) {
  std::vector<std::optional<std::size_t>> found;
  for (const std::string& name : names) {
    found.push_back(checkpoint.find(name));
  }
  if (!checkpoint.has_names() || std::ranges::any_of(found, [](const auto& tensor) { return tensor.has_value(); })) {
    return found;
  }
  std::vector<std::string> paths;
  for (std::size_t tensor = 0; tensor < checkpoint.size(); ++tensor) {
    const ObjectPlace* place = checkpoint.place(tensor);
    paths.push_back(place != nullptr ? unescaped_path(place->path()) : checkpoint.name(tensor));
  }
  const std::vector<std::string> objects = find_enclosing_objects(paths, names);
  if (objects.size() > 1) {
    throw MismatchError(fits_several(objects, checkpoint) + "; put the object that is meant into their names");
  }
  for (std::size_t index = 0; !objects.empty() && index < names.size(); ++index) {
    found[index] = checkpoint.find(objects[0] + names[index]);
  }
  return found;
}

}  // namespace tensorkeep
