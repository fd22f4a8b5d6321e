#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "tensorkeep/arithmetic.h"
#include "tools/common/omissions.h"
#include "tools/common/pairing.h"
#include "tools/common/stored_state.h"
#include "tools/common/tool_input.h"
#include "tools/inspect/tile_comparison.h"

namespace tensorkeep {
namespace {

/// Lists every chosen tensor of either checkpoint with its counterpart. Pairs that can be compared have `values`.
class PairLister {
 public:
  PairLister(const Description& a, const Description& b, const NameFilter& filter) : a_(a), b_(b), filter_(filter) {
    const Pairing pairing = pair_tensors(a, b);
    refuse_doubts(pairing, a, b, filter);
    const Omissions absent_from_b(a, b);
    for (std::size_t tensor = 0; tensor < a.size(); ++tensor) {
      add(tensor, pairing.b_of_a[tensor], absent_from_b);
    }
    const Omissions absent_from_a(b, a);
    for (std::size_t tensor = 0; tensor < b.size(); ++tensor) {
      if (const std::optional<std::size_t> partner = pairing.a_of_b[tensor];
          !partner || pairing.b_of_a[*partner] != tensor) {
        add(partner, tensor, absent_from_a);
      }
    }
  }

  void move_into(Diff& result) && {
    // With nothing else to compare, what one side lacks is the answer.
    result.skipped = pairs_.empty() ? 0 : skipped_.size();
    result.differences = std::move(pairs_.empty() ? skipped_ : pairs_);
  }

 private:
  void add(std::optional<std::size_t> in_a, std::optional<std::size_t> in_b, const Omissions& omissions) {
    if (!is_chosen(in_a, in_b)) {
      return;
    }
    const Description& side = in_a ? a_ : b_;
    const std::size_t tensor = in_a ? *in_a : in_b.value();
    TensorDifference pair{in_a ? &a_.info(*in_a) : nullptr, in_b ? &b_.info(*in_b) : nullptr, {}, side.name(tensor)};
    if (in_a && in_b) {
      if (pair.a->shape == pair.b->shape && holds_strings(pair.a->dtype) == holds_strings(pair.b->dtype)) {
        pair.values.emplace();
      }
      pairs_.push_back(std::move(pair));
    } else if (!omissions.is_expected(tensor)) {
      pairs_.push_back(std::move(pair));
    } else if (!side.purpose(tensor).is_structure && !side.purpose(tensor).is_copy) {
      skipped_.push_back(std::move(pair));
    }
  }

  /// A pair goes by the names of both its tensors, except that a key may be another tensor's on the other side.
  bool is_chosen(std::optional<std::size_t> in_a, std::optional<std::size_t> in_b) const {
    if (filter_.keeps_all()) {
      return true;
    }
    std::vector<std::string> names = in_a ? a_.spellings(*in_a) : std::vector<std::string>();
    for (std::string& name : in_b ? b_.spellings(*in_b) : std::vector<std::string>()) {
      if (!in_a || !a_.find(name)) {
        names.push_back(std::move(name));
      }
    }
    return filter_.keeps(names);
  }

  const Description& a_;
  const Description& b_;
  const NameFilter& filter_;
  std::vector<TensorDifference> pairs_;
  std::vector<TensorDifference> skipped_;
};

void compare_values(Diff& result, const DiffOptions& options) {
  std::vector<const TensorInfo*> tensors;
  std::vector<ValueDifference*> outcomes;
  for (TensorDifference& pair : result.differences) {
    if (pair.values) {
      tensors.insert(tensors.end(), {pair.a, pair.b});
      outcomes.push_back(&*pair.values);
    }
  }
  const std::array<Reader, 2> readers = {result.a, result.b};
  TileScan(readers, tensors, options.io)
      .reduce([&](const Tile& tile) { return compare_tile(tile, options); },
              [&](std::size_t tensor, const ValueDifference& found) {
                merge_difference(*outcomes[tensor], found);
                result.largest = std::max(result.largest, found.largest);
              });
}

/// Results are looked up by name, and one key can stand for different tensors on the two sides.
void give_distinct_names(std::vector<TensorDifference>& differences) {
  std::set<std::string> taken;
  for (TensorDifference& found : differences) {
    while (!taken.insert(found.name()).second) {
      found.distinct_name = (found.distinct_name.empty() ? found.b->name : found.distinct_name) + " (in B)";
    }
  }
  std::ranges::sort(differences, {}, &TensorDifference::name);
}

}  // namespace

Diff diff(std::string_view a, std::string_view b, const DiffOptions& options) {
  for (const double tolerance : {options.atol, options.rtol}) {
    if (!std::isfinite(tolerance) || tolerance < 0) {
      throw InvalidArgumentError(fmt::format("a tolerance must be a finite number from 0 up, not {}", tolerance));
    }
  }
  const NameFilter filter(options.include, options.exclude);
  Diff result{open_for_tool(a, options.io), open_for_tool(b, options.io)};
  const Description in_a(result.a, Description::DamagedGraph::kGoByKeys);
  const Description in_b(result.b, Description::DamagedGraph::kGoByKeys);
  PairLister(in_a, in_b, filter).move_into(result);
  if (result.differences.empty() && !filter.keeps_all()) {
    throw InvalidArgumentError("the filters leave no tensor to compare; an expression must match a whole name" +
                               (options.include.empty() ? "" : in_a.suggestion(options.include[0])));
  }
  try {
    compare_values(result, options);
  } catch (const CorruptError& error) {
    const std::string_view message = error.what();
    throw CorruptError((message.starts_with(result.b.path()) ? in_b : in_a).with_names(message));
  }
  result.agreeing = std::erase_if(result.differences, [&](const TensorDifference& pair) {
    if (!pair.values || pair.values->differing != 0) {
      return pair.values && pair.a->name.ends_with(kStateJson) &&
             are_alike_optimizers(result.a, pair.a->name, result.b, pair.b->name);
    }
    return options.ignore_dtypes || pair.a->dtype == pair.b->dtype;
  });
  std::erase_if(result.differences, [&](const TensorDifference& pair) {
    return pair.a != nullptr && is_layout(in_a, in_a.position_of(*pair.a));
  });
  give_distinct_names(result.differences);
  return result;
}

}  // namespace tensorkeep
