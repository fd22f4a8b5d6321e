#include "tools/common/roles.h"

#include <array>
#include <optional>

#include "tools/common/name_filter.h"

namespace tensorkeep {
namespace {

/// TensorFlow 1 names a slot after its optimizer, and numbers the second one.
constexpr const char* kOptimizerNames =
    "(?:Adam|AdamW|AdamWeightDecay|AdamWeightDecayOptimizer|AdaMax|Adamax|Nadam|LazyAdam|RAdam|AMSGrad|Momentum|"
    "MomentumW|SGD|RMSProp|RMSprop|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Adafactor|Ftrl|LAMB|LARSOptimizer|Lion|"
    "AddSignOptimizer|PowerSignOptimizer)(?:_\\d+)?";

/// Names that mark a slot wherever they follow the name of another tensor.
constexpr const char* kSlotNames = "(?:adam_[mv]|lamb_[mv]|adafactor_(?:m|v|vr|vc)|slot_(?:m|v|vr|vc))(?:_\\d+)?";

/// Keras' names, which a model could use too: they count only within a scope that is named after an optimizer.
constexpr const char* kKerasSlotNames =
    "(?:m|v|vhat|momentum|rms|mg|accumulator|linear|accum_grad|accum_var)(?:_\\d+)?";
constexpr const char* kKerasSettingNames =
    "(?:iter|iterations|lr|learning_rate|decay|beta_1|beta_2|rho|momentum|momentum_cache)(?:_\\d+)?";

constexpr const char* kCounterNames = "(?:beta[12]_power|current_loss_scale|good_steps)(?:_\\d+)?";

constexpr std::string_view kAverageStep = "/ExponentialMovingAverage";

class NameConventions {
 public:
  explicit NameConventions(const Reader& reader) : reader_(reader) {}

  /// The tensor that `name` is a slot of. A slot made inside a variable scope has that scope in front.
  const TensorInfo* owner_of(std::string_view name) const {
    std::string_view owner = name.substr(0, name.rfind('/'));
    if (owner.size() == name.size()) {
      return nullptr;
    }
    for (int scopes = 0; scopes < kMostScopes; ++scopes) {
      const std::size_t slash = owner.find('/');
      if (const TensorInfo* found = reader_.find(owner); found != nullptr || slash == std::string_view::npos) {
        return found;
      }
      owner.remove_prefix(slash + 1);
    }
    return nullptr;
  }

  Role role_of(const TensorInfo& tensor) const {
    const std::string_view name = tensor.name;
    const std::string_view last = name.substr(name.rfind('/') + 1);
    if (name.find(kAverageStep) != std::string_view::npos && average_.matches(name)) {
      return Role::kMovingAverage;
    }
    if (tensor.shape.empty() && (counter_.matches(last) || keras_setting_.matches(name))) {
      return Role::kOptimizer;
    }
    if ((slot_.matches(last) || keras_slot_.matches(name)) && owner_of(name) != nullptr) {
      return Role::kOptimizer;
    }
    return last == "global_step" ? Role::kOther : Role::kWeights;
  }

 private:
  /// Keeps the time for one name linear in its length.
  static constexpr int kMostScopes = 32;

  const Reader& reader_;
  const std::string optimizer_scope_ = std::string("(?:.*/)?") + kOptimizerNames + "/";
  const NamePattern slot_{std::string(kOptimizerNames) + "|" + kSlotNames};
  const NamePattern keras_slot_{optimizer_scope_ + ".*/" + kKerasSlotNames};
  const NamePattern keras_setting_{optimizer_scope_ + kKerasSettingNames};
  const NamePattern counter_{kCounterNames};
  const NamePattern average_{".*" + std::string(kAverageStep) + "(?:_\\d+)?(?:/biased|/local_step)?"};
};

}  // namespace

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"weights", "optimizer", "moving averages", "other"};
  return kNames.at(static_cast<std::size_t>(role));
}

Roles find_roles(const Reader& reader) {
  const std::optional<train::ObjectGraph> graph = train::read_object_graph(reader);
  return graph ? find_roles_in_graph(reader, *graph) : find_roles_by_name(reader);
}

Roles find_roles_by_name(const Reader& reader) {
  const NameConventions conventions(reader);
  const std::span<const TensorInfo> tensors = reader.tensors();
  Roles roles;
  for (const TensorInfo& tensor : tensors) {
    const Role role = roles.of_tensor.emplace_back(conventions.role_of(tensor));
    const bool is_average = role == Role::kMovingAverage && tensor.name.ends_with(kAverageStep);
    const TensorInfo* weight = is_average ? conventions.owner_of(tensor.name) : nullptr;
    if (weight != nullptr && weight->shape == tensor.shape) {
      roles.weight_of_average.emplace(&tensor - tensors.data(), weight - tensors.data());
    }
  }
  return roles;
}

}  // namespace tensorkeep
