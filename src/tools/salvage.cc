#include <fmt/core.h>

#include "tensorkeep/repair.h"
#include "tools/destination.h"
#include "tools/examination.h"
#include "tools/streamed_copy.h"

namespace tensorkeep {
namespace {

[[noreturn]] void throw_nothing_intact(const Verification& report) {
  std::string message = report.path + ": no tensor is intact, so nothing was written";
  for (const Problem& problem : report.problems) {
    message += fmt::format("\n  {}: {}", problem.file, problem.description);
  }
  throw CorruptError(message);
}

}  // namespace

Salvage salvage(std::string_view source, std::string_view destination, const SalvageOptions& options) {
  const std::string target(destination);
  const Format format = destination_format(target);
  Examination examination(source, options.io);
  const Reader* reader = examination.reader();
  if (reader == nullptr) {
    throw_nothing_intact(examination.check());
  }
  check_destination(target, format, {reader, 1}, options.force, options.io);

  Salvage result{.source = examination.check()};
  if (result.source.intact == 0 && !result.source.problems.empty()) {
    throw_nothing_intact(result.source);
  }
  Writer writer(target, {.io = options.io, .format = format});
  const std::vector<const TensorInfo*> intact = examination.intact_tensors();
  auto next = intact.begin();
  for (const TensorInfo& tensor : reader->tensors()) {
    if (next != intact.end() && *next == &tensor) {
      writer.add(tensor.name, streamed_copy(*reader, tensor));
      ++next;
    } else {
      result.lost.push_back(tensor.name);
    }
  }
  result.path = writer.commit();
  return result;
}

}  // namespace tensorkeep
