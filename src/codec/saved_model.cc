#include "codec/saved_model.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>

#include "codec/wire.h"

namespace tensorkeep::format {
namespace {

/// Every occurrence of the length-delimited field `number`.
std::vector<std::string_view> payloads_of(std::string_view message, std::uint32_t number) {
  std::vector<std::string_view> found;
  for_each_field(message, [&](protozero::pbf_reader& field) {
    if (field.tag_and_type() == bytes_field(number)) {
      found.push_back(get_bytes(field));
    } else {
      field.skip();
    }
  });
  return found;
}

/// The field that `numbers` lead to through nested messages; empty if it is absent.
std::string_view payload_at(std::string_view message, std::initializer_list<std::uint32_t> numbers) {
  for (const std::uint32_t number : numbers) {
    const std::vector<std::string_view> found = payloads_of(message, number);
    message = found.empty() ? std::string_view() : found.back();
  }
  return message;
}

/// Every value of the integer field `number`, packed or not.
std::vector<std::int64_t> integers_of(std::string_view message, std::uint32_t number) {
  std::vector<std::int64_t> found;
  for_each_field(message, [&](protozero::pbf_reader& field) {
    if (field.tag_and_type() == varint_field(number)) {
      found.push_back(field.get_int64());
    } else if (field.tag_and_type() == bytes_field(number)) {
      for (std::string_view packed = get_bytes(field); !packed.empty();) {
        found.push_back(static_cast<std::int64_t>(take_varint(packed)));
      }
    } else {
      field.skip();
    }
  });
  return found;
}

/// A NodeDef.
struct Operation {
  explicit Operation(std::string_view message)
      : bytes(message), type(payload_at(message, {2})), inputs(payloads_of(message, 3)) {}

  /// An AttrValue; empty if it is absent.
  std::string_view attribute(std::string_view name) const {
    for (const std::string_view entry : payloads_of(bytes, 5)) {
      if (payload_at(entry, {1}) == name) {
        return payload_at(entry, {2});
      }
    }
    return {};
  }

  std::string_view bytes;
  std::string_view type;
  std::vector<std::string_view> inputs;
};

/// An input is "node", "node:2" or "^node" in a graph, and "node:output:2" or an argument's name in a function.
std::string_view producer_in(std::string_view input) {
  input.remove_prefix(input.starts_with('^') ? 1 : 0);
  return input.substr(0, input.find(':'));
}

std::size_t output_number_in(std::string_view input) {
  std::size_t number = 0;
  if (const std::size_t colon = input.rfind(':'); colon != std::string_view::npos) {
    std::from_chars(input.data() + colon + 1, input.data() + input.size(), number);
  }
  return number;
}

std::optional<Shape> declared_shape(const Operation& variable) {
  const std::string_view message = payload_at(variable.attribute("shape"), {7});
  Shape shape;
  for (const std::string_view axis : payloads_of(message, 2)) {
    const std::vector<std::int64_t> size = integers_of(axis, 1);
    shape.push_back(size.empty() ? 0 : size.back());
  }
  // The oldest kind of variable spells a scalar and an unknown shape alike.
  const bool is_unknown = !integers_of(message, 3).empty() || (shape.empty() && variable.type == "Variable");
  return is_unknown ? std::nullopt : std::optional(shape);
}

/// The operations of a graph or of one call of a function.
class OperationScope {
 public:
  explicit OperationScope(const std::vector<std::string_view>& nodes) {
    for (const std::string_view node : nodes) {
      operations_.emplace(payload_at(node, {1}), node);
    }
  }

  void bind(std::string_view argument, std::optional<Shape> shape) { arguments_.emplace(argument, std::move(shape)); }

  const std::map<std::string_view, Operation>& operations() const { return operations_; }

  const Operation* producer_of(std::string_view input) const {
    const auto found = operations_.find(producer_in(input));
    return found == operations_.end() ? nullptr : &found->second;
  }

  /// Where the value of `input` comes from, past any copies on the way.
  std::string_view origin_of(std::string_view input) const {
    constexpr int kMostCopies = 16;
    for (int copies = 0; copies < kMostCopies; ++copies) {
      const Operation* producer = producer_of(input);
      if (producer == nullptr || producer->type != "Identity" || producer->inputs.empty()) {
        break;
      }
      input = producer->inputs[0];
    }
    return input;
  }

  /// Nothing unless `input` is a variable.
  std::optional<Shape> shape_of_variable(std::string_view input) const {
    input = origin_of(input);
    if (const auto argument = arguments_.find(input); argument != arguments_.end()) {
      return argument->second;
    }
    const Operation* producer = producer_of(input);
    const bool is_variable = producer != nullptr && (producer->type == "VarHandleOp" ||
                                                     producer->type == "VariableV2" || producer->type == "Variable");
    return is_variable ? declared_shape(*producer) : std::nullopt;
  }

  /// None unless `input` is a constant.
  std::vector<std::string_view> strings_of(std::string_view input) const {
    const Operation* producer = producer_of(origin_of(input));
    return producer == nullptr || producer->type != "Const"
               ? std::vector<std::string_view>()
               : payloads_of(payload_at(producer->attribute("value"), {8}), 8);
  }

  /// The operations that `name` waits for, itself included.
  std::vector<const Operation*> needed_by(std::string_view name) const {
    std::vector<const Operation*> needed;
    std::set<const Operation*> seen = {nullptr};
    for (std::vector<std::string_view> pending = {name}; !pending.empty();) {
      const Operation* operation = producer_of(pending.back());
      pending.pop_back();
      if (seen.insert(operation).second) {
        needed.push_back(operation);
        pending.insert(pending.end(), operation->inputs.begin(), operation->inputs.end());
      }
    }
    return needed;
  }

 private:
  std::map<std::string_view, Operation> operations_;
  std::map<std::string_view, std::optional<Shape>> arguments_;
};

/// Follows the restore operation of one MetaGraphDef. A graph may hold others that read other checkpoints, as for a
/// warm start, and those do not run when it is loaded.
class RestoreFollower {
 public:
  RestoreFollower(std::string_view meta_graph, std::vector<RestoredTensor>& found) : found_(found) {
    const std::string_view graph = payload_at(meta_graph, {2});
    for (const std::string_view function : payloads_of(payload_at(graph, {2}), 1)) {
      functions_.emplace(payload_at(function, {1, 1}), function);
    }
    const OperationScope scope(payloads_of(graph, 1));
    follow(scope, scope.needed_by(payload_at(meta_graph, {3, 3})));
    while (!calls_.empty()) {
      const OperationScope call = std::move(calls_.back());
      calls_.pop_back();
      std::vector<const Operation*> all;
      for (const auto& [name, operation] : call.operations()) {
        all.push_back(&operation);
      }
      follow(call, all);
    }
  }

 private:
  /// By RestoreV2 operation and output, the position of its tensor in `found_`.
  using Outputs = std::map<std::pair<const Operation*, std::size_t>, std::size_t>;

  void follow(const OperationScope& scope, const std::vector<const Operation*>& operations) {
    Outputs outputs;
    for (const Operation* operation : operations) {
      if (operation->type == "RestoreV2" && operation->inputs.size() >= 3) {
        add_restored(scope, *operation, outputs);
      } else if (operation->type.ends_with("PartitionedCall")) {
        add_call(scope, *operation);
      }
    }
    for (const Operation* operation : operations) {
      if (!is_checked_assignment(*operation)) {
        continue;
      }
      const std::string_view value = scope.origin_of(operation->inputs[1]);
      const auto output = outputs.find({scope.producer_of(value), output_number_in(value)});
      if (output != outputs.end() && !found_[output->second].shape) {
        found_[output->second].shape = scope.shape_of_variable(operation->inputs[0]);
      }
    }
  }

  static bool is_checked_assignment(const Operation& operation) {
    if (operation.inputs.size() < 2 || operation.type != "Assign") {
      return operation.inputs.size() >= 2 && operation.type == "AssignVariableOp";
    }
    return integers_of(operation.attribute("validate_shape"), 5) != std::vector<std::int64_t>{0};
  }

  void add_restored(const OperationScope& scope, const Operation& restore, Outputs& outputs) {
    const std::vector<std::string_view> keys = scope.strings_of(restore.inputs[1]);
    const std::vector<std::string_view> slices = scope.strings_of(restore.inputs[2]);
    const std::vector<std::int64_t> dtypes = integers_of(payload_at(restore.attribute("dtypes"), {1}), 6);
    for (std::size_t output = 0; output < std::min(keys.size(), dtypes.size()); ++output) {
      outputs.emplace(std::pair(&restore, output), found_.size());
      found_.push_back({std::string(keys[output]), static_cast<DType>(dtypes[output])});
      // A constant leaves out the repeats of its last value.
      if (const std::string_view slice = slices.empty() ? "" : slices[std::min(output, slices.size() - 1)];
          !slice.empty()) {
        found_.back().shape = ShapeAndSlice::parse(slice).shape;
      }
    }
  }

  /// Each function is followed once, which bounds the work.
  void add_call(const OperationScope& scope, const Operation& call) {
    const auto function = functions_.extract(payload_at(call.attribute("f"), {10, 1}));
    if (function.empty()) {
      return;
    }
    OperationScope& body = calls_.emplace_back(payloads_of(function.mapped(), 3));
    const std::vector<std::string_view> arguments = payloads_of(payload_at(function.mapped(), {1}), 2);
    for (std::size_t index = 0; index < std::min(arguments.size(), call.inputs.size()); ++index) {
      body.bind(payload_at(arguments[index], {1}), scope.shape_of_variable(call.inputs[index]));
    }
  }

  std::vector<RestoredTensor>& found_;
  std::unordered_map<std::string_view, std::string_view> functions_;
  std::vector<OperationScope> calls_;
};

}  // namespace

std::vector<RestoredTensor> find_restored_tensors(std::string_view saved_model) {
  const std::vector<std::string_view> meta_graphs = payloads_of(saved_model, 2);
  if (meta_graphs.empty()) {
    throw CorruptError("it holds no graph");
  }
  std::vector<RestoredTensor> found;
  try {
    for (const std::string_view meta_graph : meta_graphs) {
      const RestoreFollower follower(meta_graph, found);
    }
  } catch (const InvalidArgumentError& error) {
    throw CorruptError(error.what());
  }
  return found;
}

std::string find_keras_description(std::string_view keras_metadata) {
  for (const std::string_view object : payloads_of(keras_metadata, 1)) {
    if (payload_at(object, {3}) == "root") {
      return std::string(payload_at(object, {5}));
    }
  }
  return "";
}

}  // namespace tensorkeep::format
