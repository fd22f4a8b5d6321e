#include <fmt/core.h>

#include <array>

#include "core/errors.h"
#include "core/text.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensor/dtypes.h"
#include "tensorkeep/repair.h"
#include "tools/graph/saved_model_check.h"
#include "tools/inspect/statistics.h"
#include "tools/repair/readable_problems.h"
#include "tools/repair/shared_damage.h"
#include "tools/repair/unfinished_save.h"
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
  Problem problem{
      Problem::Kind::kNotFinite, reader.path(), "",
      "if training diverged, `tensorkeep history RUN --stats` finds where; `tensorkeep ls --stats` gives the counts"};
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

/// The complete saves that wait for their last rename: in `path` if that is a folder, and otherwise at it.
std::vector<UnfinishedSave> unfinished_saves_at(const std::string& path, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  const bool is_whole_folder = is_folder(*storage, path);
  const std::string save_path = parse_file_name(save_path_of(path)).save_path;
  std::vector<UnfinishedSave> saves;
  try {
    const Inventory inventory = is_whole_folder ? Inventory(*storage, path) : Inventory::around(*storage, save_path);
    for (const auto& [own, at] : inventory.paths()) {
      const std::string merged = save_path_of_parts(own);
      if (!is_whole_folder && base_name(own) != base_name(save_path) &&
          (merged.empty() || base_name(merged) != base_name(save_path))) {
        continue;
      }
      if (std::optional<UnfinishedSave> save = find_unfinished_save(storage, inventory, at, io)) {
        saves.push_back(std::move(*save));
      }
    }
  } catch (const IoError&) {
    // Reading a checkpoint needs no right to list its folder.
    return {};
  }
  return saves;
}

void report_unfinished(const std::vector<UnfinishedSave>& saves, Verification& report, const IoOptions& io) {
  for (const UnfinishedSave& save : saves) {
    std::string what =
        Error(fmt::format("it holds a complete save of {} that lacks only its last rename", save.save_path)).what();
    if (save.is_blocked) {
      warn(io, fmt::format("{}: {}, but a whole checkpoint or another file is at that path", save.leftover, what));
    } else {
      report.problems.push_back({Problem::Kind::kUnfinishedSave, save.leftover, std::move(what),
                                 "finish it with `tensorkeep tidy FOLDER --apply`"});
    }
  }
}

/// Nothing if a save or a deletion has got in the way, so that another look is due.
std::optional<Verification> verify_once(std::string_view path, const VerifyOptions& options, int look) {
  Verifier verifier(path, options.io);
  Verification report;
  try {
    report = verifier.check();
  } catch (const NotFoundError&) {
    if (verifier.is_overtaken(look)) {
      return std::nullopt;
    }
    throw;
  }
  if (!report.problems.empty() && verifier.is_overtaken(look)) {
    return std::nullopt;
  }
  if (const Reader* reader = verifier.reader(); reader != nullptr) {
    add_sharers(report, *reader, options.io);
  }
  if (const Reader* reader = verifier.reader(); reader != nullptr && options.finite) {
    if (std::optional<Problem> problem = find_non_finite(*reader, verifier.intact_tensors(), options.io)) {
      report.problems.push_back(std::move(*problem));
    }
  }
  if (std::optional<Problem> problem =
          verifier.reader() != nullptr ? check_saved_model(*verifier.reader()) : std::nullopt) {
    report.problems.push_back(std::move(*problem));
  }
  add_readable_names(report, verifier.reader());
  return report;
}

}  // namespace

std::string_view problem_kind_name(Problem::Kind kind) {
  constexpr std::array<std::string_view, 10> kNames = {
      "missing-file",      "cut-short",  "foreign-file", "mixed-saves", "damaged",
      "unreadable-tensor", "not-finite", "state-file",   "saved-model", "unfinished-save"};
  return kNames.at(static_cast<std::size_t>(kind));
}

Verification verify(std::string_view path, const VerifyOptions& options) {
  const std::vector<UnfinishedSave> unfinished = unfinished_saves_at(std::string(path), options.io);
  std::optional<Verification> report;
  try {
    for (int look = 1; !report; ++look) {
      report = verify_once(path, options, look);
    }
  } catch (const NotFoundError&) {
    const auto finishable = std::ranges::find(unfinished, false, &UnfinishedSave::is_blocked);
    if (finishable == unfinished.end()) {
      throw;
    }
    report = Verification{.path = finishable->save_path, .format = finishable->format};
  }
  report_unfinished(unfinished, *report, options.io);
  return std::move(*report);
}

}  // namespace tensorkeep
