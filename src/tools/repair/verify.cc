#include <fmt/core.h>

#include <array>

#include "core/text.h"
#include "tensor/dtypes.h"
#include "tensorkeep/repair.h"
#include "tools/inspect/statistics.h"
#include "tools/repair/verifier.h"

namespace tensorkeep {
namespace {

std::optional<Problem> find_non_finite(const Reader& reader, std::vector<const TensorInfo*> tensors,
                                       const IoOptions& io) {
  std::erase_if(tensors, [](const TensorInfo* tensor) {
    const NumberKind kind = traits_of(tensor->dtype).kind;
    return kind != NumberKind::kFloat && kind != NumberKind::kComplex;
  });
  const std::vector<std::optional<Statistics>> statistics = compute_statistics(reader, tensors, io);
  Problem problem{Problem::Kind::kNotFinite, reader.path(), "",
                  "if training diverged, go back to an earlier checkpoint; `tensorkeep ls --stats` gives the counts"};
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (const Statistics found = statistics[index].value_or(Statistics()); found.nans + found.infinities != 0) {
      nans += found.nans;
      infinities += found.infinities;
      problem.tensors.push_back(tensors[index]->name);
    }
  }
  problem.description = fmt::format("it holds {} and {}", counted(nans, "NaN"), counted(infinities, "infinite value"));
  return problem.tensors.empty() ? std::nullopt : std::optional(std::move(problem));
}

}  // namespace

std::string_view problem_kind_name(Problem::Kind kind) {
  constexpr std::array<std::string_view, 8> kNames = {"missing-file", "cut-short", "foreign-file",
                                                      "mixed-saves",  "damaged",   "unreadable-tensor",
                                                      "not-finite",   "state-file"};
  return kNames.at(static_cast<std::size_t>(kind));
}

Verification verify(std::string_view path, const VerifyOptions& options) {
  Verifier examination(path, options.io);
  Verification report = examination.check();
  if (const Reader* reader = examination.reader(); reader != nullptr && options.finite) {
    if (std::optional<Problem> problem = find_non_finite(*reader, examination.intact_tensors(), options.io)) {
      report.problems.push_back(std::move(*problem));
    }
  }
  return report;
}

}  // namespace tensorkeep
