#include "tools/convert/template_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "tensor/cast.h"
#include "tools/common/enclosing_objects.h"
#include "tools/common/pairing.h"

namespace tensorkeep {
namespace {

class TemplateFiller {
 public:
  TemplateFiller(const ConvertOptions& options, ConvertPlan& source, const Description& like)
      : options_(options), source_(source), like_(like), values_(like.size()), is_used_(source.outputs.size()) {}

  std::vector<const ConvertOutput*> run() && {
    place_by_name();
    place_by_identity();
    fill_copies();
    if (!misfits_.empty()) {
      throw MismatchError(listed_briefly(fmt::format("{} does not fit {}:", source_path(), like_path()), misfits_));
    }
    report_rest();
    return std::move(values_);
  }

 private:
  const std::string& source_path() const { return source_.reader.path(); }
  const std::string& like_path() const { return like_.reader().path(); }

  void put(std::size_t position, std::size_t place) {
    const ConvertOutput& output = source_.outputs[position];
    const TensorInfo& wanted = like_.info(place);
    const Conversion::Written& given = output.written;
    if (like_.purpose(place).is_structure || values_[place] != nullptr) {
      return;
    }
    if (given.shape != wanted.shape ||
        (given.dtype != wanted.dtype && !(is_numeric(given.dtype) && is_numeric(wanted.dtype)))) {
      misfits_.push_back(fmt::format("{} is {} {} but {} there is {} {}", quote(given.name), dtype_name(given.dtype),
                                     shape_text(given.shape), quote(like_.name(place)), dtype_name(wanted.dtype),
                                     shape_text(wanted.shape)));
    }
    values_[place] = &output;
    is_used_[position] = true;
  }

  void place_by_name() {
    std::vector<std::size_t> positions;
    std::vector<std::string> names;
    for (std::size_t position = 0; position < source_.outputs.size(); ++position) {
      if (source_.outputs[position].is_renamed) {
        positions.push_back(position);
        names.push_back(source_.outputs[position].written.name);
      }
    }
    const std::vector<std::optional<std::size_t>> places = find_by_names(names, like_);
    for (std::size_t index = 0; index < places.size(); ++index) {
      const std::optional<std::size_t> place = places[index];
      if (!place) {
        continue;
      }
      const ConvertOutput* earlier = values_[*place];
      // The two names of tied weights lead to one tensor.
      if (earlier != nullptr && (like_.place(*place) == nullptr || like_.place(*place)->tied_paths.empty())) {
        throw InvalidArgumentError(fmt::format("{}: {} and {} would both become {}", source_path(),
                                               quote(earlier->written.name), quote(names[index]),
                                               quote(like_.name(*place))));
      }
      put(positions[index], *place);
      is_used_[positions[index]] = true;
    }
  }

  void place_by_identity() {
    std::vector<std::optional<std::size_t>> output_of(source_.tensors.size());
    for (std::size_t position = 0; position < source_.outputs.size(); ++position) {
      if (!source_.outputs[position].is_renamed) {
        output_of[source_.outputs[position].tensor.value()] = position;
      }
    }
    const Pairing pairing =
        pair_tensors(source_.tensors, like_, [&](std::size_t tensor) { return output_of[tensor].has_value(); });
    refuse_doubts(pairing, source_.tensors, like_, NameFilter({}, {}));
    for (std::size_t place = 0; place < like_.size(); ++place) {
      if (const std::optional<std::size_t> tensor = pairing.a_of_b[place]) {
        put(output_of[*tensor].value(), place);
      }
    }
    for (std::size_t tensor = 0; tensor < output_of.size(); ++tensor) {
      const std::optional<std::size_t> place = pairing.b_of_a[tensor];
      if (place && pairing.a_of_b[*place] != tensor) {
        is_used_[output_of[tensor].value()] = true;
      }
    }
  }

  /// The serving function reads the copies, so they must change with their weights.
  void fill_copies() {
    for (std::size_t place = 0; place < like_.size(); ++place) {
      const Purpose& purpose = like_.purpose(place);
      if (purpose.is_copy && purpose.weight) {
        values_[place] = values_[*purpose.weight];
      } else if (purpose.is_copy && values_[place] == nullptr) {
        throw MismatchError(
            fmt::format("{}: {} is a copy of one of several weights that have one name and one value, "
                        "so it is in doubt which value it should get",
                        like_path(), quote(like_.name(place))));
      }
    }
  }

  void report_rest() {
    std::vector<std::string> unplaced;
    for (std::size_t position = 0; position < source_.outputs.size(); ++position) {
      const ConvertOutput& output = source_.outputs[position];
      if (!is_used_[position]) {
        for (const std::string& key : output.written.sources) {
          source_.left_out.push_back({key, "has no place in the template"});
        }
        if (!output.tensor || source_.tensors.is_weight(*output.tensor)) {
          unplaced.push_back(quote(output.written.name));
        }
      }
    }
    std::vector<std::string> unfilled;
    std::size_t filled = 0;
    for (std::size_t place = 0; place < like_.size(); ++place) {
      if (like_.is_weight(place) && values_[place] == nullptr) {
        unfilled.push_back(quote(like_.name(place)));
      }
      filled += like_.is_weight(place) && values_[place] != nullptr && values_[place]->tensor ? 1 : 0;
    }
    if (filled == 0 && !unfilled.empty() && !unplaced.empty()) {
      throw MismatchError(
          fmt::format("no weight of {} has a place in {}: it has names such as {}, and the template such "
                      "as {}. Map them with --rename or --rules",
                      source_path(), like_path(), unplaced[0], unfilled[0]));
    }
    report(fmt::format("{} has no value for these weights of {}", source_path(), like_path()), ", which keep their own",
           unfilled);
    report(fmt::format("{} has no place for these weights of {}", like_path(), source_path()), ", which are left out",
           unplaced);
  }

  void report(const std::string& finding, std::string_view outcome, std::span<const std::string> names) const {
    if (names.empty()) {
      return;
    }
    if (options_.strict) {
      throw MismatchError(listed_briefly(finding + ":", names));
    }
    warn(options_.io, listed_briefly(fmt::format("{}{}:", finding, outcome), names));
  }

  const ConvertOptions& options_;
  ConvertPlan& source_;
  const Description& like_;
  std::vector<const ConvertOutput*> values_;
  /// For each output of the source.
  std::vector<bool> is_used_;
  std::vector<std::string> misfits_;
};

}  // namespace

std::vector<const ConvertOutput*> find_template_values(const ConvertOptions& options, ConvertPlan& source,
                                                       const Description& like) {
  return TemplateFiller(options, source, like).run();
}

}  // namespace tensorkeep
