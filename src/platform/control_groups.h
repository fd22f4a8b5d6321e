#pragma once

#include <string>
#include <vector>

namespace tensorkeep {

struct ControlGroup {
  std::string folder;
  bool is_version_2 = false;
};

/// The control groups in which `controller`, such as "cpu", may limit this process: its own and those above it. There
/// are none on a system without them. `root` stands for "/".
std::vector<ControlGroup> control_groups(const std::string& controller, const std::string& root);

}  // namespace tensorkeep
