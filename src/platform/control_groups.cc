#include "platform/control_groups.h"

#include <fstream>

namespace tensorkeep {

std::vector<ControlGroup> control_groups(const std::string& controller, const std::string& root) {
  std::vector<ControlGroup> found;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path", and that of version 2 names no controllers.
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) {
      continue;
    }
    // A container may see its own group as the top of the tree, whatever the path says, so the walk goes all the way.
    const std::string top = root + "/sys/fs/cgroup" + (is_version_2 ? "" : '/' + controller);
    for (std::size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      found.push_back({top + path, is_version_2});
    }
  }
  return found;
}

}  // namespace tensorkeep
