#include "tools/graph/saved_model_check.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "codec/saved_model.h"
#include "core/errors.h"
#include "core/text.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

Storage& storage_behind(const Reader& reader) { return OpenCheckpoint::of(reader).source().files().storage(); }

bool fits_declared_shape(const Shape& shape, const std::optional<Shape>& declared) {
  return !declared ||
         std::ranges::equal(shape, *declared, [](auto size, auto wanted) { return wanted < 0 || size == wanted; });
}

}  // namespace

std::optional<std::string> saved_model_around(Storage& storage, const std::string& prefix) {
  if (base_name(prefix) != base_name(kSavedModelVariables)) {
    return std::nullopt;
  }
  const std::string typed = folder_of(prefix);
  // The prefix may be relative to a folder within the SavedModel.
  const std::string inner = base_name(typed) == "variables" ? typed : storage.canonical(typed.empty() ? "." : typed);
  const bool is_saved_model =
      base_name(inner) == "variables" && is_file(storage, join_path(folder_of(inner), kSavedModelGraph));
  return is_saved_model ? std::optional(folder_of(inner)) : std::nullopt;
}

std::optional<std::string> saved_model_around(const Reader& reader) {
  return saved_model_around(storage_behind(reader), reader.path());
}

std::vector<Misfit> find_misfits(Storage& storage, const std::string& folder,
                                 const std::function<std::optional<TensorInfo>(const std::string& key)>& find) {
  constexpr std::uint64_t kLargestMessage = std::uint64_t{2} << 30U;
  std::string path = join_path(folder, kSavedModelGraph);
  const std::string bytes = read_file(storage, path, kLargestMessage);
  std::vector<Misfit> misfits;
  for (const format::RestoredTensor& needed :
       with_context([&] { return path; }, [&] { return format::find_restored_tensors(bytes); })) {
    const std::optional<TensorInfo> found = find(needed.key);
    if (!found) {
      misfits.push_back({needed.key, quote(needed.key) + " is missing"});
    } else if (found->dtype != needed.dtype || !fits_declared_shape(found->shape, needed.shape)) {
      misfits.push_back(
          {needed.key, fmt::format("{} is {} {} and not {} {}", quote(needed.key), dtype_name(found->dtype),
                                   shape_text(found->shape), dtype_name(needed.dtype),
                                   shape_text(needed.shape.value_or(found->shape)))});
    }
  }
  std::ranges::stable_sort(misfits, {}, &Misfit::key);
  const auto is_repeat = [](const Misfit& first, const Misfit& second) { return first.key == second.key; };
  misfits.erase(std::unique(misfits.begin(), misfits.end(), is_repeat), misfits.end());
  return misfits;
}

std::optional<Problem> check_saved_model(const Reader& reader) {
  const std::optional<std::string> folder = saved_model_around(reader);
  if (!folder) {
    return std::nullopt;
  }
  Problem problem{Problem::Kind::kSavedModel, join_path(*folder, kSavedModelGraph)};
  try {
    const std::vector<Misfit> misfits = find_misfits(storage_behind(reader), *folder, [&](const std::string& key) {
      const TensorInfo* found = reader.find(key);
      return found == nullptr ? std::nullopt : std::optional(*found);
    });
    if (misfits.empty()) {
      return std::nullopt;
    }
    std::ranges::transform(misfits, std::back_inserter(problem.tensors), &Misfit::key);
    problem.description = fmt::format(
        "the variables do not fit this graph, so TensorFlow cannot load it: {}{}. They are another model's, or were "
        "stripped, cast or renamed",
        misfits[0].description, misfits.size() > 1 ? fmt::format(", and {} more", misfits.size() - 1) : "");
    problem.next_step =
        "get the original SavedModel, and put new values into it with `tensorkeep convert SRC DST --like ORIGINAL`";
  } catch (const CorruptError& error) {
    problem.description = fmt::format("the graph cannot be read ({})", error.what());
    problem.next_step = "get a complete copy of this file; the variables can be read without it";
  }
  return problem;
}

}  // namespace tensorkeep
