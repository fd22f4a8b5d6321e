#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "codec/object_graph.h"
#include "core/text.h"
#include "tensor/dtypes.h"
#include "tools/common/name_filter.h"
#include "tools/common/roles.h"

namespace tensorkeep {
namespace {

/// TensorFlow 1 names a slot after its optimizer, and numbers the second one.
constexpr const char* kOptimizerNames =
    "(?:Adam|AdamW|AdamWeightDecay|AdamWeightDecayOptimizer|AdaMax|Adamax|Nadam|LazyAdam|RAdam|AMSGrad|Momentum|"
    "MomentumW|SGD|RMSProp|RMSprop|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Adafactor|Ftrl|LAMB|LARSOptimizer|Lion|"
    "AddSignOptimizer|PowerSignOptimizer|TFOptimizer)(?:_\\d+)?";

/// Names that mark a slot wherever they follow the name of another tensor.
constexpr const char* kSlotNames = "(?:adam_[mv]|lamb_[mv]|adafactor_(?:m|v|vr|vc)|slot_(?:m|v|vr|vc))(?:_\\d+)?";

/// Keras' names, which a model could use too: they count only within a scope that is named after an optimizer.
constexpr const char* kKerasSlotNames =
    "(?:m|v|vhat|momentum|velocity|rms|mg|accumulator|linear|accum_grad|accum_var)(?:_\\d+)?";
constexpr const char* kKerasSettingNames =
    "(?:iter|iterations?|lr|learning_rate|decay|beta_1|beta_2|rho|epsilon|momentum|momentum_cache|m_schedule)(?:_\\d+)"
    "?";

/// What PyTorch's optimizers keep for each parameter.
constexpr const char* kTorchSlotNames =
    "(?:(?:max_)?exp_avg(?:_sq)?|exp_inf|momentum_buffer|square_avg|acc_delta|grad_avg)";

constexpr std::string_view kAverageStep = "/ExponentialMovingAverage";

/// Some programs store a variable under the name of its output.
std::string_view without_output_number(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

std::string_view last_step_of(std::string_view name) { return name.substr(name.rfind('/') + 1); }

bool is_single_value(const TensorInfo& tensor) { return tensor.shape.empty() || tensor.shape == Shape{1}; }

class NameConventions {
 public:
  explicit NameConventions(const Reader& reader) : reader_(reader) {
    for (const TensorInfo& tensor : reader.tensors()) {
      const std::string_view name = without_output_number(tensor.name);
      has_output_numbers_ |= name.size() < tensor.name.size();
      adam_optimizers_ += tensor.shape.empty() && last_step_of(name).starts_with("beta1_power") ? 1 : 0;
    }
    for (const TensorInfo& tensor : reader.tensors()) {
      if (const std::string_view name = without_output_number(tensor.name); follows_its_like(tensor, name)) {
        followed_by_[last_step_of(name)].insert(last_step_of(name.substr(0, name.rfind('/'))));
      }
    }
  }

  Purpose purpose_of(const TensorInfo& tensor) const {
    const std::string_view name = without_output_number(tensor.name);
    if (name.find(kAverageStep) != std::string_view::npos && average_.matches(name)) {
      const TensorInfo* weight = name.ends_with(kAverageStep) ? owner_of(name) : nullptr;
      return {.role = Role::kMovingAverage, .weight = position_if_alike(weight, tensor)};
    }
    if (is_training_state(tensor, name)) {
      return {.role = Role::kOptimizer, .is_training_state = true};
    }
    return {.is_suspect = resembles_slot(tensor, name)};
  }

 private:
  /// Keeps the time for one name linear in its length.
  static constexpr int kMostScopes = 32;

  const TensorInfo* find(std::string_view name) const {
    const TensorInfo* found = reader_.find(name);
    return found != nullptr || !has_output_numbers_ ? found : reader_.find(fmt::format("{}:0", name));
  }

  std::optional<std::size_t> position_if_alike(const TensorInfo* weight, const TensorInfo& tensor) const {
    const bool is_alike = weight != nullptr && weight->shape == tensor.shape;
    return is_alike ? std::optional<std::size_t>(weight - reader_.tensors().data()) : std::nullopt;
  }

  /// The tensor called `name`, or what is left of it without some of its leading scopes.
  const TensorInfo* find_within_scopes(std::string_view name) const {
    for (int scopes = 0; scopes < kMostScopes; ++scopes) {
      const std::size_t slash = name.find('/');
      if (const TensorInfo* found = find(name); found != nullptr || slash == std::string_view::npos) {
        return found;
      }
      name.remove_prefix(slash + 1);
    }
    return nullptr;
  }

  /// The tensor that `name` would be a slot of. A slot made inside a variable scope has that scope in front.
  const TensorInfo* owner_of(std::string_view name) const {
    const std::size_t slash = name.rfind('/');
    return slash == std::string_view::npos ? nullptr : find_within_scopes(name.substr(0, slash));
  }

  bool is_training_state(const TensorInfo& tensor, std::string_view name) const {
    if (tensor.shape.empty() && (setting_.matches(name) || is_metric_counter(name))) {
      return true;
    }
    if (state_.matches(name) || confusion_.matches(name) || (slot_.matches(name) && owner_of(name) != nullptr)) {
      return true;
    }
    // Mesh TensorFlow joins the name of a slot on with no slash.
    if (const std::size_t mark = name.rfind("_slot_"); mark != std::string_view::npos) {
      return slot_.matches(name.substr(mark + 1)) && find(name.substr(0, mark)) != nullptr;
    }
    return adam_optimizers_ > 0 && is_adam_moment(tensor, name);
  }

  /// Keras on TensorFlow 1 keeps each mean as a `total` and a `count`, which it numbers alike.
  bool is_metric_counter(std::string_view name) const {
    const std::string_view last = last_step_of(name);
    if (!metric_.matches(last)) {
      return false;
    }
    std::string partner(name);
    partner.replace(name.size() - last.size(), std::string_view("total").size(), last[0] == 't' ? "count" : "total");
    return find(partner) != nullptr;
  }

  /// Whether `name` is one of two tensors `S` and `S_1` of one shape, or a later one of that series.
  bool is_of_numbered_pair(const TensorInfo& tensor, std::string_view name) const {
    const std::string_view last = last_step_of(name);
    const std::string first = std::string(name.substr(0, name.size() - last.size())) + without_numbering(last);
    return position_if_alike(find(first), tensor) && position_if_alike(find(first + "_1"), tensor);
  }

  /// Where `beta1_power` shows that Adam has run, a pair of tensors can be its two moments: beside their weight under
  /// any name, and also without it, if they have Adam's own name or are those of cuDNN, which renames its weights.
  bool is_adam_moment(const TensorInfo& tensor, std::string_view name) const {
    const TensorInfo* owner = owner_of(name);
    const bool is_cudnns = name.substr(0, name.rfind('/')).ends_with("/opaque_kernel");
    if (owner == nullptr ? !slot_.matches(name) && !is_cudnns : owner->shape != tensor.shape) {
      return false;
    }
    const bool is_accounted_for = owner != nullptr && adam_optimizers_ == 1 &&
                                  find(fmt::format("{}/Adam", without_output_number(owner->name))) != nullptr;
    return !is_accounted_for && is_of_numbered_pair(tensor, name);
  }

  /// Whether `name` is that of a tensor of the same shape and one more step.
  bool follows_its_like(const TensorInfo& tensor, std::string_view name) const {
    const std::size_t slash = name.rfind('/');
    return slash != std::string_view::npos && position_if_alike(find(name.substr(0, slash)), tensor);
  }

  /// Slots come in pairs, or give several kinds of weight the same ending. A kernel's mask does neither.
  bool resembles_slot(const TensorInfo& tensor, std::string_view name) const {
    const auto followed = followed_by_.find(last_step_of(name));
    return followed != followed_by_.end() && follows_its_like(tensor, name) &&
           (followed->second.size() > 1 || is_of_numbered_pair(tensor, name));
  }

  const Reader& reader_;
  bool has_output_numbers_ = false;
  int adam_optimizers_ = 0;
  /// For each ending that follows a weight's name, the last steps of the weights that it follows.
  std::map<std::string_view, std::set<std::string_view>> followed_by_;

  const std::string scope_ = fmt::format("(?:.*/)?{}/", kOptimizerNames);
  const std::string keras3_scope_ = fmt::format("(?:.*/)?(?i:{})/", kOptimizerNames);
  /// These are slots only beside their weight.
  const NamePattern slot_{
      fmt::format("(?:.*/)?(?:{}|{})|{}.*/{}", kOptimizerNames, kSlotNames, scope_, kKerasSlotNames)};
  /// No model has names like these.
  const NamePattern state_{fmt::format(
      R"((?:.*/)?training(?:_\d+)?/{0}/.*|.*/opaque_kernel/{0}|{1}[mv]/.+/.+|{2}[^/]+_(?:momentum|velocity)|.*/{3}/.*|)"
      R"((?:.*[/.])?state[/.]\d+[/.](?:step|{4}))",
      kOptimizerNames, scope_, keras3_scope_, NamePattern::escape(std::string(format::kSlotStep)), kTorchSlotNames)};
  const NamePattern setting_{fmt::format(R"((?:.*/)?(?:beta[12]_power|current_loss_scale|good_steps)(?:_\d+)?|{}{})",
                                         keras3_scope_, kKerasSettingNames)};
  const NamePattern metric_{R"((?:total|count)(?:_\d+)?)"};
  const NamePattern confusion_{R"((?:.*/)?(?:true|false)_(?:posi|nega)tives(?:_\d+)?(?:/count)?)"};
  const NamePattern average_{fmt::format(R"(.*{}(?:_\d+)?(?:/biased|/local_step)?)", kAverageStep)};
};

}  // namespace

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"weights", "optimizer", "moving averages", "other"};
  return kNames.at(static_cast<std::size_t>(role));
}

std::vector<Purpose> find_purposes_by_name(const Reader& reader) {
  NameConventions conventions(reader);
  std::vector<Purpose> purposes;
  purposes.reserve(reader.tensors().size());
  for (const TensorInfo& tensor : reader.tensors()) {
    purposes.push_back(conventions.purpose_of(tensor));
  }
  return purposes;
}

NameHints::NameHints()
    : step_(R"((?i)(?:.*[/.])?_?(?:save_counter|(?:(?:global|local|train|training|current|cur|last|num|total)_?)?)"
            R"((?:step|epoch|iter|iteration)s?)(?:_\d+)?)"),
      counter_(
          R"((?i)(?:.*[/.])?(?:(?:\w+_)?(?:count|counter|seen|tracked)|(?:n|num)_\w+|total(?:_\w+)?|)"
          R"((?:\w+_)?(?:step|epoch|iter|iteration|batch)(?:e?s)?(?:_?(?:num|number|no|id|idx|index|done|count))?|)"
          R"(beta[12]_power)(?:_\d+)?)"),
      suspect_(fmt::format(R"((?i)(?:.*[/.])?(?:{}|{}|{}|\w*_slot_\w+|learning_rate|loss_scale|)"
                           R"((?:\w+_)?(?:opt|optim|optimi[sz]er|scheduler)(?:_states?|s)?(?:_\d+)?)(?:[/.].*)?)",
                           kOptimizerNames, kSlotNames, kTorchSlotNames)) {}

void NameHints::refine(Purpose& purpose, const TensorInfo& tensor, std::string_view name) const {
  name = without_output_number(name);
  if (is_single_value(tensor)) {
    const NumberKind kind = traits_of(tensor.dtype).kind;
    const bool is_whole_number = tensor.shape.empty() && (kind == NumberKind::kSigned || kind == NumberKind::kUnsigned);
    const bool is_step = step_.matches(name);
    purpose.is_counter |= is_whole_number || is_step || counter_.matches(name);
    purpose.role = is_step && purpose.role == Role::kWeights ? Role::kOther : purpose.role;
  }
  purpose.is_suspect = purpose.role == Role::kWeights && (purpose.is_suspect || suspect_.matches(name));
}

std::optional<std::string> name_of_absent_weight(std::string_view average) {
  const std::string_view name = without_output_number(average);
  // Early batch normalisation averages the outputs of `tf.nn.moments`, and inference reads them under these names.
  if (!name.ends_with(kAverageStep) || name.find("moments/") != std::string_view::npos) {
    return std::nullopt;
  }
  return std::string(average).erase(name.size() - kAverageStep.size(), kAverageStep.size());
}

std::string without_numbering(std::string_view name) {
  std::string plain;
  for (const std::string_view step : split_at(name, '/')) {
    plain.append(without_number(step)).append("/");
  }
  plain.pop_back();
  return plain;
}

}  // namespace tensorkeep
