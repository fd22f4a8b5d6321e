#include "codec/meta_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>
#include <vector>

#include "codec/wire.h"
#include "core/text.h"
#include "tensor/box.h"

namespace tensorkeep::format {
namespace {

/// A message that is built in one expression.
class GraphMessage {
 public:
  GraphMessage& text(std::uint32_t number, std::string_view payload) {
    protozero::pbf_writer(bytes_).add_bytes(number, payload.empty() ? "" : payload.data(), payload.size());
    return *this;
  }
  GraphMessage& message(std::uint32_t number, const GraphMessage& inner) { return text(number, inner.bytes_); }
  GraphMessage& integer(std::uint32_t number, std::int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(number, value);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

using NodeAttributes = std::vector<std::pair<std::string_view, GraphMessage>>;

GraphMessage type_attribute(DType dtype) { return GraphMessage().integer(6, static_cast<int>(dtype)); }

/// The old kind of variable works in every version, but has no kernels for the newest dtypes.
bool needs_resource_variable(DType dtype) { return dtype >= DType::kFloat8E5M2; }

bool has_variable_kernels(DType dtype) {
  constexpr std::array kWithout = {DType::kQInt16, DType::kFloat8E4M3Fnuz, DType::kFloat8E5M2Fnuz,
                                   DType::kFloat8E4M3B11Fnuz};
  return std::ranges::find(kWithout, dtype) == kWithout.end();
}

/// `text` with each character that a node's name cannot have replaced.
std::string as_node_name(std::string_view text) {
  const auto may_lead = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.'; };
  std::string name = text.empty() || !may_lead(text[0]) ? "v" : "";
  for (const char c : text) {
    name += may_lead(c) || c == '/' || c == '-' ? c : '_';
  }
  return name;
}

std::string node_of(const std::string& tensor_name) { return tensor_name.substr(0, tensor_name.rfind(':')); }

class MetaGraphEncoder {
 public:
  MetaGraphEncoder(const train::SaverDef& saver, std::span<const GraphVariable> variables)
      : saver_(saver),
        variables_(variables),
        filename_(node_of(saver.filename_tensor_name)),
        scope_(filename_.substr(0, filename_.rfind('/') + 1)),
        taken_{filename_, node_of(saver.save_tensor_name), saver.restore_op_name} {}

  std::string encode(std::string_view default_filename) {
    name_variables();
    std::vector<std::string> keys;
    std::vector<std::string> slices;
    GraphMessage types;
    for (const GraphVariable& variable : variables_) {
      keys.push_back(variable.key);
      slices.push_back(variable.part_of.to_string());
      types.integer(6, static_cast<int>(variable.dtype));
    }
    const Shape count = {static_cast<std::int64_t>(variables_.size())};
    const std::vector<std::string> constants = {add_strings(filename_, {std::string(default_filename)}, {}),
                                                add_strings(unique(scope_ + "names"), keys, count),
                                                add_strings(unique(scope_ + "slices"), slices, count)};
    const GraphMessage type_list = GraphMessage().message(1, types);
    const std::string restore = add_node(unique(scope_ + "RestoreV2"), "RestoreV2", constants, {{"dtypes", type_list}});

    std::vector<std::string> saved = constants;
    std::vector<std::string> assignments;
    for (std::size_t position = 0; position < variables_.size(); ++position) {
      const auto [value, assignment] = add_variable(position, fmt::format("{}:{}", restore, position));
      saved.push_back(value);
      assignments.push_back('^' + assignment);
    }
    const std::string_view op = saver_.version == 2 ? "SaveV2" : "SaveSlices";
    const std::string save =
        add_node(unique(scope_ + std::string(op)), op, saved, {{saver_.version == 2 ? "dtypes" : "T", type_list}});
    add_node(node_of(saver_.save_tensor_name), "Identity", {filename_, '^' + save},
             {{"T", type_attribute(DType::kString)}});
    add_node(saver_.restore_op_name, "NoOp", assignments, {});

    GraphMessage meta;
    meta.message(2, graph_).text(3, saver_.serialize());
    for (const auto& [name, members] : collections_) {
      meta.message(4, GraphMessage().text(1, name).message(2, GraphMessage().message(2, members)));
    }
    return meta.bytes();
  }

 private:
  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) {
      name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
    }
    return name;
  }

  /// Variables choose before the helper nodes do, because a new Saver in TensorFlow takes their names as keys.
  void name_variables() {
    std::map<std::string_view, int> parts;
    for (const GraphVariable& variable : variables_) {
      const std::string name = as_node_name(variable.key);
      names_.push_back(
          unique(variable.part_of.slice.empty() ? name : fmt::format("{}/part_{}", name, parts[variable.key]++)));
    }
  }

  std::string add_node(std::string name, std::string_view op, const std::vector<std::string>& inputs,
                       const NodeAttributes& attributes) {
    GraphMessage node;
    node.text(1, name).text(2, op);
    for (const std::string& input : inputs) {
      node.text(3, input);
    }
    for (const auto& [key, value] : attributes) {
      node.message(5, GraphMessage().text(1, key).message(2, value));
    }
    graph_.message(1, node);
    return name;
  }

  std::string add_strings(std::string name, const std::vector<std::string>& values, const Shape& shape) {
    GraphMessage tensor;
    tensor.integer(1, static_cast<int>(DType::kString)).text(2, encode_shape(shape));
    for (const std::string& value : values) {
      tensor.text(8, value);
    }
    return add_node(std::move(name), "Const", {},
                    {{"dtype", type_attribute(DType::kString)}, {"value", GraphMessage().message(8, tensor)}});
  }

  /// Returns the node that gives its value, and the one that assigns `restored` to it.
  std::pair<std::string, std::string> add_variable(std::size_t position, const std::string& restored) {
    const GraphVariable& variable = variables_[position];
    const std::string& name = names_[position];
    const bool resource = needs_resource_variable(variable.dtype);
    const GraphMessage type = type_attribute(variable.dtype);
    const NodeAttributes typed = {{resource ? "dtype" : "T", type}};
    add_node(name, resource ? "VarHandleOp" : "VariableV2", {},
             {{"dtype", type},
              {"shape", GraphMessage().text(7, encode_shape(variable.shape))},
              {"shared_name", GraphMessage().text(2, name)}});
    const std::string value = add_node(unique(name + "/read"), resource ? "ReadVariableOp" : "Identity", {name}, typed);
    const std::string assignment =
        add_node(unique(scope_ + "Assign"), resource ? "AssignVariableOp" : "Assign", {name, restored}, typed);

    GraphMessage definition;
    definition.text(1, name + ":0").text(2, assignment).text(3, value + ":0");
    if (!variable.part_of.slice.empty()) {
      definition.message(4, slice_information(variable));
    }
    definition.integer(5, resource ? 1 : 0).integer(7, variable.trainable ? 1 : 0);
    collections_["variables"].message(1, definition);
    if (variable.trainable) {
      collections_["trainable_variables"].message(1, definition);
    }
    return {value, assignment};
  }

  static GraphMessage slice_information(const GraphVariable& variable) {
    GraphMessage information;
    information.text(1, as_node_name(variable.key));
    const Box box = resolve(variable.part_of.slice, variable.part_of.shape);
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      information.integer(2, variable.part_of.shape[axis]).integer(3, box[axis].start).integer(4, box[axis].length);
    }
    return information;
  }

  const train::SaverDef& saver_;
  std::span<const GraphVariable> variables_;
  std::string filename_;
  std::string scope_;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  std::vector<std::string> names_;
  GraphMessage graph_;
  std::map<std::string_view, GraphMessage> collections_;
};

}  // namespace

void check_meta_graph(const train::SaverDef& saver, std::span<const GraphVariable> variables) {
  const std::set<std::string> nodes = {node_of(saver.filename_tensor_name), node_of(saver.save_tensor_name),
                                       saver.restore_op_name};
  if (nodes.size() < 3 ||
      std::ranges::any_of(nodes, [](const std::string& node) { return node != as_node_name(node); })) {
    throw UnsupportedError(
        fmt::format("a graph needs three different names of letters, digits and '_./-', not {}, {} and {}",
                    quote(saver.filename_tensor_name), quote(saver.save_tensor_name), quote(saver.restore_op_name)));
  }
  for (const GraphVariable& variable : variables) {
    if (!has_variable_kernels(variable.dtype)) {
      throw UnsupportedError(
          fmt::format("tensor {}: TensorFlow has no variables of {}, so there can be no graph for it",
                      quote(variable.key), dtype_name(variable.dtype)));
    }
  }
}

std::string encode_meta_graph(const train::SaverDef& saver, std::span<const GraphVariable> variables,
                              std::string_view filename) {
  return MetaGraphEncoder(saver, variables).encode(filename);
}

}  // namespace tensorkeep::format
