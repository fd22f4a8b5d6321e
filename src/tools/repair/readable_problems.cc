#include "tools/repair/readable_problems.h"

#include "tools/common/description.h"

namespace tensorkeep {

void add_readable_names(Verification& report, const Reader* reader) {
  std::optional<Description> tensors;
  if (reader != nullptr && !report.problems.empty() && Description::may_have_names(*reader)) {
    tensors.emplace(*reader, Description::DamagedGraph::kGoByKeys);
  }
  for (Problem& problem : report.problems) {
    problem.description = tensors ? tensors->with_names(problem.description) : problem.description;
    for (const std::string& key : problem.tensors) {
      const std::optional<std::size_t> tensor = tensors ? tensors->find(key) : std::nullopt;
      problem.readable_names.push_back(tensor ? tensors->name(*tensor) : key);
    }
  }
}

}  // namespace tensorkeep
