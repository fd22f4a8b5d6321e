#include "formats/pickle/pickled_arrays.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/text.h"
#include "formats/common/format_limits.h"
#include "formats/pickle/numpy_arrays.h"
#include "storage/paths.h"

namespace tensorkeep::pickle {
namespace {

using Purpose = Annotations::Purpose;

/// How Python spells containers and plain values that have no operation of their own.
constexpr std::array<std::string_view, 16> kPlainClasses = {
    "collections.OrderedDict", "collections.defaultdict", "collections.Counter",
    "collections.deque",       "_codecs.encode",          "builtins.set",
    "builtins.frozenset",      "builtins.bytearray",      "builtins.bytes",
    "builtins.complex",        "builtins.range",          "__builtin__.set",
    "__builtin__.frozenset",   "__builtin__.bytearray",   "__builtin__.bytes",
    "__builtin__.complex"};

/// What the entry `key` of a dict is for, by the habits of PyTorch's tutorials and of Lightning.
Purpose purpose_of_key(std::string_view key, bool is_outermost) {
  constexpr std::array<std::string_view, 10> kTrainingState = {
      "optimizer_states", "lr_schedulers", "lr_scheduler",    "scheduler",     "scaler", "loops",
      "callbacks",        "rng_state",     "torch_rng_state", "cuda_rng_state"};
  constexpr std::array<std::string_view, 5> kCounters = {"epoch", "step", "global_step", "hyper_parameters", "loss"};
  if (key == "optimizer" || key == "_optimizer" || (is_outermost && std::ranges::count(kTrainingState, key) > 0)) {
    return Purpose::kOptimizer;
  }
  return is_outermost && std::ranges::count(kCounters, key) > 0 ? Purpose::kOther : Purpose::kWeights;
}

struct Place {
  std::string name;
  Purpose purpose = Purpose::kWeights;
  std::size_t depth = 0;
  /// It is a module within a module, so the names below it are joined with dots.
  bool is_submodule = false;

  Place below(std::string_view step, char separator = '/') const {
    return {name.empty() ? std::string(step) : fmt::format("{}{}{}", name, separator, step), purpose, depth + 1};
  }
};

class ArrayFinder {
 public:
  ArrayFinder(const Pickle& pickle, std::uint32_t member, const TensorReader* library)
      : pickle_(pickle), numpy_(pickle, member), library_(library), states_(pickle.size()) {
    mark_holders();
  }

  ParsedFile find(const std::string& prefix) && {
    visit(pickle_.root(), {prefix});
    // What was made last contains what was made before it.
    std::size_t unnamed = 0;
    for (Id id = static_cast<Id>(pickle_.size()); id-- > 0;) {
      if (reader_of(id) != nullptr && !states_[id].was_met) {
        visit(id, {join_path(prefix, fmt::format("unnamed/{}", unnamed++)), Purpose::kOther});
      }
    }
    warn_of_unknown_classes();
    parsed_.annotations.layers_are_ordered = true;
    return std::move(parsed_);
  }

 private:
  struct State {
    /// It is a tensor, or leads to one.
    bool holds_tensors = false;
    bool was_met = false;
    bool is_on_path = false;
  };

  const TensorReader* reader_of(Id id) const {
    if (numpy_.is_tensor(id)) {
      return &numpy_;
    }
    return library_ != nullptr && library_->is_tensor(id) ? library_ : nullptr;
  }

  bool is_unknown(Id id) const {
    const std::string_view name = pickle_.callee_name(id);
    return pickle_[id].kind == Value::Kind::kCall && std::ranges::count(kPlainClasses, name) == 0 &&
           !numpy_.is_familiar(name) && (library_ == nullptr || !library_->is_familiar(name));
  }

  /// So that the walk, and its limits, never concern what holds no tensor.
  void mark_holders() {
    std::vector<std::pair<Id, Id>> holders;
    std::vector<Id> pending;
    for (Id id = 0; id < pickle_.size(); ++id) {
      const Value& value = pickle_[id];
      const auto hold = [&](Id held) {
        if (pickle_[held].kind >= Value::Kind::kSequence) {
          holders.emplace_back(held, id);
        }
      };
      std::ranges::for_each(value.items, hold);
      hold(value.arguments);
      hold(value.state);
      if (reader_of(id) != nullptr) {
        states_[id].holds_tensors = true;
        pending.push_back(id);
      }
    }
    std::ranges::sort(holders);
    while (!pending.empty()) {
      const Id held = pending.back();
      pending.pop_back();
      for (auto edge = std::ranges::lower_bound(holders, std::pair(held, Id{0}));
           edge != holders.end() && edge->first == held; ++edge) {
        if (!std::exchange(states_[edge->second].holds_tensors, true)) {
          pending.push_back(edge->second);
        }
      }
    }
  }

  /// Containers that are shared are walked once for each way to them, which a hostile file can make very many.
  void spend(std::size_t steps) {
    if ((steps_ += steps) > 4 * limits::kPickleValues) {
      throw UnsupportedError("its containers hold each other in more ways than the limit allows");
    }
  }

  void visit(Id id, const Place& place) {
    State& state = states_[id];
    if (!state.holds_tensors || state.is_on_path || (state.was_met && !names_again_)) {
      return;
    }
    limits::require_modest_nesting(place.depth);
    spend(8 + place.name.size() / 16);
    const bool was_met = std::exchange(state.was_met, true);
    if (const TensorReader* reader = reader_of(id)) {
      add_tensor(*reader, id, place);
      return;
    }
    state.is_on_path = true;
    const Value& value = pickle_[id];
    const std::vector<Id> fields = value.kind == Value::Kind::kCall ? entries_of(value.state) : std::vector<Id>();
    if (pickle_.find(fields, "_parameters") != 0 && pickle_.find(fields, "_modules") != 0) {
      visit_module(fields, pickle_.callee_name(id), place);
    } else if (pickle_.callee_name(id).starts_with("__torch__.")) {
      // TorchScript keeps a module's tensors and submodules side by side.
      visit_entries(fields, {place.name, place.purpose, place.depth + 1}, place.is_submodule ? '.' : '/',
                    /*are_modules=*/true);
    } else if (const std::optional<Id> elements = numpy_.objects_in(id)) {
      visit(*elements, {place.name, place.purpose, place.depth + 1});
    } else if (!was_met || !is_unknown(id)) {
      // Objects often point back at their owners, so each has just one name.
      visit_contents(id, place);
    }
    state.is_on_path = false;
  }

  void visit_contents(Id id, const Place& place) {
    const Value& value = pickle_[id];
    const std::vector<Id> entries = entries_of(id);
    Place inside = place;
    if (pickle_.find(entries, "state") != 0 && pickle_.find(entries, "param_groups") != 0) {
      inside.purpose = Purpose::kOptimizer;
    }
    visit_entries(entries, inside, '/');
    spend(value.items.size());
    for (std::size_t at = 0; !value.has_keys && at < value.items.size(); ++at) {
      if (states_[value.items[at]].holds_tensors) {
        visit(value.items[at], place.below(std::to_string(at)));
      }
    }
    ++inside.depth;
    if (pickle_.callee_name(id) != "collections.OrderedDict") {
      visit(value.arguments, inside);
    }
    visit(value.state, inside);
  }

  std::vector<Id> entries_of(Id id) {
    std::vector<Id> entries = pickle_.entries(id);
    spend(entries.size());
    return entries;
  }

  std::string step_of(const std::vector<Id>& entries, std::size_t at) const {
    const Value& key = pickle_[entries[at]];
    if (key.kind == Value::Kind::kInteger) {
      return std::to_string(key.number);
    }
    const bool is_name = (key.kind == Value::Kind::kText || key.kind == Value::Kind::kBytes) && !key.text.empty();
    return is_name ? key.text : fmt::format("#{}", at / 2);
  }

  void visit_entries(const std::vector<Id>& entries, const Place& place, char separator, bool are_modules = false) {
    for (std::size_t at = 0; at < entries.size(); at += 2) {
      if (states_[entries[at + 1]].holds_tensors) {
        const std::string step = step_of(entries, at);
        Place below = place.below(step, separator);
        below.is_submodule = are_modules;
        below.purpose = place.purpose == Purpose::kWeights ? purpose_of_key(step, place.depth == 0) : place.purpose;
        visit(entries[at + 1], below);
      }
    }
  }

  void visit_module(const std::vector<Id>& fields, std::string_view class_name, const Place& place) {
    const char separator = place.is_submodule ? '.' : '/';
    Place inside = place;
    ++inside.depth;
    const std::size_t first = parsed_.annotations.layers.size();
    visit_entries(entries_of(pickle_.find(fields, "_parameters")), inside, separator);
    visit_entries(entries_of(pickle_.find(fields, "_buffers")), inside, separator);
    if (first < parsed_.annotations.layers.size()) {
      parsed_.annotations.layers[first].class_name = class_name.substr(class_name.rfind('.') + 1);
    }
    visit_entries(entries_of(pickle_.find(fields, "_modules")), inside, separator, /*are_modules=*/true);

    // What else it holds is not in its state_dict. Tensors that have a name already, as in an LSTM, get no second.
    inside.purpose = place.purpose == Purpose::kWeights ? Purpose::kOther : place.purpose;
    const bool named_again = std::exchange(names_again_, false);
    for (std::size_t at = 0; at < fields.size(); at += 2) {
      const std::string step = step_of(fields, at);
      if (step != "_parameters" && step != "_buffers" && step != "_modules") {
        visit(fields[at + 1], inside.below(step, separator));
      }
    }
    names_again_ = named_again;
  }

  void add_tensor(const TensorReader& reader, Id id, const Place& place) {
    mark_parts_met(reader, id, 0);
    for (StoredArray& array : reader.read(id, place.name.empty() ? "arr_0" : place.name)) {
      const std::string& name = array.info.name;
      budget_.add(name.size());
      parsed_.annotations.labels.push_back({name, place.purpose});
      std::vector<Annotations::Layer>& layers = parsed_.annotations.layers;
      const std::size_t end = place.name.find_last_of("./");
      const std::string owner = place.name.substr(0, end == std::string::npos ? 0 : end);
      if (place.purpose == Purpose::kWeights) {
        if (layers.empty() || layers.back().name != owner) {
          layers.push_back({owner});
        }
        layers.back().tensors.push_back(parsed_.arrays.size());
      }
      parsed_.arrays.push_back(std::move(array));
    }
  }

  void mark_parts_met(const TensorReader& reader, Id id, std::size_t depth) {
    limits::require_modest_nesting(depth);
    for (const Id part : reader.parts(id)) {
      if (!std::exchange(states_[part].was_met, true)) {
        mark_parts_met(reader, part, depth + 1);
      }
    }
  }

  void warn_of_unknown_classes() {
    std::set<std::string_view> names;
    for (Id id = 0; id < pickle_.size(); ++id) {
      if (is_unknown(id)) {
        names.insert(pickle_.callee_name(id));
      }
    }
    std::vector<std::string> quoted;
    std::ranges::transform(names, std::back_inserter(quoted), quote);
    if (!quoted.empty()) {
      parsed_.warnings.push_back(
          listed_briefly("no code is run, so these objects are skipped but for any tensors in them:", quoted));
    }
  }

  const Pickle& pickle_;
  NumpyArrays numpy_;
  const TensorReader* library_;
  std::vector<State> states_;
  std::size_t steps_ = 0;
  /// Whether a tensor that has a name gets another where it is met again.
  bool names_again_ = true;
  limits::EntryBudget budget_;
  ParsedFile parsed_;
};

}  // namespace

ParsedFile find_arrays(const Pickle& pickle, std::uint32_t member, const std::string& prefix,
                       const TensorReader* library) {
  return ArrayFinder(pickle, member, library).find(prefix);
}

}  // namespace tensorkeep::pickle
