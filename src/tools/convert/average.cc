#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/text.h"
#include "folder/inventory.h"
#include "folder/missing_checkpoint.h"
#include "storage/files.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/state_file.h"
#include "tools/common/destination.h"
#include "tools/common/omissions.h"
#include "tools/common/pairing.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"
#include "tools/convert/mean.h"

namespace tensorkeep {
namespace {

/// The checkpoints of a training folder, oldest first.
std::vector<std::string> checkpoint_history(const std::string& folder, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(folder, io);
  if (storage->traits().is_file_system && !is_folder(*storage, folder)) {
    throw NotFoundError(fmt::format("{}: there is no such training folder", folder));
  }
  if (std::optional<train::CheckpointState> state = train::get_checkpoint_state(folder, {.io = io})) {
    std::vector<std::string> listed = std::move(state->all_model_checkpoint_paths);
    std::erase(listed, state->model_checkpoint_path);
    listed.push_back(state->model_checkpoint_path);
    return listed;
  }
  std::vector<std::string> found = paths_of(Inventory(*storage, folder).checkpoints());
  if (!is_one_series(found)) {
    throw NotFoundError(
        fmt::format("{}: no state file says in which order these were saved; name the ones to average:{}", folder,
                    candidate_lines(found)));
  }
  return found;
}

std::vector<std::string> paths_to_average(const std::vector<std::string>& sources, const AverageOptions& options) {
  if (sources.empty() || options.last < 0 || (options.last != 0 && sources.size() != 1)) {
    throw InvalidArgumentError(
        "give the checkpoints to average, or one training folder and how many of its last to take");
  }
  if (options.last == 0) {
    return sources;
  }
  const std::vector<std::string> history = checkpoint_history(sources[0], options.io);
  if (history.size() < static_cast<std::size_t>(options.last)) {
    throw NotFoundError(fmt::format("{}: the last {} are wanted, but it has only {}{}", sources[0], options.last,
                                    counted(history.size(), "checkpoint"), candidate_lines(history)));
  }
  return {history.end() - options.last, history.end()};
}

/// For each tensor of the last source, its counterpart in each of the sources so far that has one.
using Terms = std::vector<std::vector<const TensorInfo*>>;

/// A frozen layer has no slots, which makes it no other layer.
bool is_slot_of_shared_weight(const Description& side, std::size_t tensor,
                              std::span<const std::optional<std::size_t>> partners) {
  const Purpose& purpose = side.purpose(tensor);
  return purpose.is_training_state && purpose.weight && partners[*purpose.weight];
}

void add_terms(const Description& source, const Description& last, const NameFilter& filter, Terms& terms) {
  const Pairing pairing = pair_tensors(source, last);
  refuse_doubts(pairing, source, last, filter);
  // What the first source has is listed first.
  std::set<std::pair<bool, std::string>> found;
  const auto disagree = [&](const std::string& name, const TensorInfo* first, const TensorInfo* second) {
    const auto describe = [](const TensorInfo* tensor) {
      return tensor == nullptr ? "absent" : fmt::format("{} {}", dtype_name(tensor->dtype), shape_text(tensor->shape));
    };
    found.emplace(first == nullptr, fmt::format("{} is {} in the first, {} in the second", quote(name), describe(first),
                                                describe(second)));
  };
  const Omissions absent_from_last(source, last);
  for (std::size_t tensor = 0; tensor < source.size(); ++tensor) {
    if (!pairing.b_of_a[tensor] && source.is_kept(filter, tensor) && !absent_from_last.is_expected(tensor) &&
        !is_slot_of_shared_weight(source, tensor, pairing.b_of_a)) {
      disagree(source.name(tensor), &source.info(tensor), nullptr);
    }
  }
  const Omissions absent_from_source(last, source);
  for (std::size_t tensor = 0; tensor < last.size(); ++tensor) {
    const std::optional<std::size_t> partner = pairing.a_of_b[tensor];
    const TensorInfo& own = last.info(tensor);
    const TensorInfo* other = partner ? &source.info(*partner) : nullptr;
    if (other != nullptr && other->dtype == own.dtype && other->shape == own.shape) {
      terms[tensor].push_back(other);
    } else if (last.is_kept(filter, tensor) &&
               (other != nullptr ||
                !(absent_from_source.is_expected(tensor) || is_slot_of_shared_weight(last, tensor, pairing.a_of_b)))) {
      disagree(last.name(tensor), other, &own);
    }
  }
  if (!found.empty()) {
    std::vector<std::string> lines;
    std::ranges::transform(found, std::back_inserter(lines), [](const auto& one) { return one.second; });
    throw MismatchError(fmt::format("{} and {} cannot be averaged, since they disagree on {}:{}",
                                    source.reader().path(), last.reader().path(), counted(lines.size(), "tensor"),
                                    candidate_lines(lines)));
  }
}

/// Gives the values of the result.
class Averager {
 public:
  Averager(std::span<const Reader> readers, const Description& last, const NameFilter& filter)
      : readers_(readers), last_(last), terms_(last.size()), mean_of_(lazy_means(readers)) {
    for (const Reader& reader : readers.first(readers.size() - 1)) {
      add_terms(Description(reader), last, filter, terms_);
    }
  }

  Lazy value_of(const TensorInfo& stored) {
    std::size_t tensor = last_.position_of(stored);
    if (const Purpose& purpose = last_.purpose(tensor); purpose.is_copy) {
      if (!purpose.weight) {
        throw MismatchError(fmt::format("{}: it is in doubt which weight {} is a copy of", last_.reader().path(),
                                        quote(last_.name(tensor))));
      }
      tensor = *purpose.weight;
    }
    if (!is_averaged(stored.dtype) || last_.purpose(tensor).is_counter) {
      return lazy_stored(last_.reader(), stored);
    }
    std::vector<const TensorInfo*> terms = terms_[tensor];
    terms.push_back(&last_.info(tensor));
    if (terms.size() < readers_.size()) {
      partial_.push_back(quote(last_.name(tensor)));
      return lazy_stored(last_.reader(), stored);
    }
    means_.insert(stored.name);
    return mean_of_(std::move(terms));
  }

  bool is_mean(const std::string& key) const { return means_.contains(key); }
  /// The quoted names of what only some of the sources have.
  const std::vector<std::string>& partial() const { return partial_; }

 private:
  std::span<const Reader> readers_;
  const Description& last_;
  Terms terms_;
  std::function<Lazy(std::vector<const TensorInfo*>)> mean_of_;
  std::set<std::string_view> means_;
  std::vector<std::string> partial_;
};

}  // namespace

Average average(const std::vector<std::string>& sources, std::string_view destination, const AverageOptions& options) {
  const NameFilter filter(options.include, options.exclude);
  const std::string target(destination);
  const Format format = destination_format(target);
  Average result;
  std::vector<Reader> readers;
  for (const std::string& path : paths_to_average(sources, options)) {
    result.sources.push_back(readers.emplace_back(open_for_tool(path, options.io)).path());
  }
  ConvertPlan plan(readers.back(), format);
  Averager averager(readers, plan.tensors, filter);
  check_destination(target, format, readers, options.force, options.io);
  warn_of_misleading_ending(target, std::nullopt, options.io);

  // Choosing tensors, keeping an object graph true and exporting readable names are all as in a conversion.
  ConvertOptions writing{.io = options.io};
  writing.include = options.include;
  writing.exclude = options.exclude;
  writing.durable = options.durable;
  plan.value_of = [&](const TensorInfo& tensor) { return averager.value_of(tensor); };
  Conversion conversion = execute(ConvertRequest(writing), plan, target);
  for (const Conversion::Written& written : conversion.written) {
    ++(averager.is_mean(written.sources[0]) ? result.averaged : result.copied);
  }
  if (!averager.partial().empty()) {
    warn(options.io,
         listed_briefly("not every input has this training state, so it comes from the last:", averager.partial()));
  }
  result.path = std::move(conversion.path);
  return result;
}

}  // namespace tensorkeep
