#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "c_api/boundary.h"
#include "core/text.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::c_api {
namespace {

std::string problem_text(const Problem& problem) {
  std::vector<std::string> names(problem.readable_names.size());
  std::ranges::transform(problem.readable_names, names.begin(), [](const std::string& name) { return quote(name); });
  const std::string text = fmt::format("{}: {}", problem.file, problem.description);
  return names.empty() ? text : listed_briefly(text + "; it affects", names);
}

}  // namespace
}  // namespace tensorkeep::c_api

using namespace tensorkeep;
using namespace tensorkeep::c_api;

extern "C" {

tk_error* tk_verify(const char* path, uint64_t* unchecked) {
  Verification report;
  tk_error* error = guarded([&] {
    report = verify(given(path, "path"), {.io = host_io()});
    std::string problems;
    for (const Problem& problem : report.problems) {
      problems.append(problems.empty() ? "" : "\n").append(problem_text(problem));
    }
    if (!problems.empty()) {
      throw CorruptError(problems);
    }
  });
  if (unchecked != nullptr) {
    *unchecked = report.unchecked;
  }
  return error;
}

tk_error* tk_latest_checkpoint(const char* folder, char** path) {
  return guarded([&] {
    char*& result = cleared_result(path, "path");
    const std::optional<std::string> latest = train::latest_checkpoint(given(folder, "folder"), {.io = host_io()});
    result = latest ? strdup(latest->c_str()) : nullptr;
    if (latest && result == nullptr) {
      throw std::bad_alloc();
    }
  });
}

}  // extern "C"
