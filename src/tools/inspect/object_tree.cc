#include "tools/inspect/object_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "codec/object_graph.h"
#include "core/text.h"
#include "tools/common/description.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectNode;

/// Prints each object once, within the model if it is a part of that, and every other edge as a pointer to that place.
class TreePrinter {
 public:
  TreePrinter(const Description& tensors, const TreeOptions& options)
      : reader_(tensors.reader()),
        graph_(tensors.objects()->graph),
        kinds_(tensors.objects()->kinds),
        from_(options.from),
        depth_(options.depth),
        all_(options.all),
        slots_(kinds_.size()) {
    for (const NodeId id : graph_.order()) {
      if (const auto& origin = graph_.origin(id); origin && origin->is_slot) {
        slots_[graph_.nodes()[origin->parent].slots[origin->edge].variable].push_back(id);
      }
    }
    add_up_sizes();
  }

  void print_from(NodeId top, const std::string& label, const std::function<void(std::string_view)>& print_line) {
    choose_places(top);
    for (std::vector<Line> stack = {{label, top}}; !stack.empty();) {
      const Line line = std::move(stack.back());
      stack.pop_back();
      print_line(indentation(line) + line.text + (line.node ? summary(*line.node) : ""));
      if (line.node && (depth_ == 0 || line.depth < static_cast<std::size_t>(depth_))) {
        std::vector<Line> below = lines_below(*line.node);
        for (auto next = below.rbegin(); next != below.rend(); ++next) {
          stack.push_back({std::move(next->text), next->node, line.depth + 1, next == below.rbegin()});
        }
      }
    }
  }

 private:
  struct Line {
    std::string text;
    /// The object that is printed here, if any.
    std::optional<NodeId> node{};
    std::size_t depth = 0;
    bool is_last = true;
  };

  static std::string tensor_text(const TensorInfo& tensor) {
    return fmt::format("  {} {}  {}", dtype_name(tensor.dtype), shape_text(tensor.shape), size_text(tensor.bytes));
  }

  void add_up_sizes() {
    own_bytes_.resize(graph_.nodes().size());
    for (auto id = graph_.order().rbegin(); id != graph_.order().rend(); ++id) {
      for (const ObjectNode::Attribute& attribute : graph_.nodes()[*id].attributes) {
        for (const TensorInfo& tensor : tensors_of(reader_, attribute)) {
          own_bytes_[*id] += tensor.bytes;
        }
      }
      for (const NodeId slot : slots_[*id]) {
        own_bytes_[*id] += own_bytes_[slot];
      }
    }
  }

  /// Breadth-first from `top`, so that below any object its children are spelled out and not pointed to. The first pass
  /// keeps to the layers, so that weights are counted there and not under an optimizer or in a flat list.
  void choose_places(NodeId top) {
    top_ = top;
    places_.assign(graph_.nodes().size(), nullptr);
    parents_.assign(graph_.nodes().size(), top);
    std::vector<NodeId> order = {top};
    for (const bool keeps_to_layers : {true, false}) {
      for (std::size_t next = 0; next < order.size(); ++next) {
        const NodeId parent = order[next];
        for (const ObjectNode::Child& child : graph_.nodes()[parent].children) {
          const bool is_layer = kinds_[child.node] == ObjectKind::kModel && !is_keras_list(child.name);
          if (child.node != top && places_[child.node] == nullptr && (is_layer || !keeps_to_layers)) {
            places_[child.node] = &child;
            parents_[child.node] = parent;
            order.push_back(child.node);
          }
        }
      }
    }
    total_bytes_ = own_bytes_;
    for (std::size_t next = order.size() - 1; next > 0; --next) {
      total_bytes_[parents_[order[next]]] += total_bytes_[order[next]];
    }
  }

  /// The one tensor of an object that is a variable, or null.
  const TensorInfo* variable_of(NodeId id) const {
    const std::vector<ObjectNode::Attribute>& attributes = graph_.nodes()[id].attributes;
    const bool is_variable = attributes.size() == 1 && attributes[0].name == train::kVariableValue;
    return is_variable ? reader_.find(attributes[0].key) : nullptr;
  }

  std::string summary(NodeId id) const {
    const ObjectNode& node = graph_.nodes()[id];
    if (const TensorInfo* tensor = variable_of(id)) {
      const std::string& name = node.attributes[0].full_name;
      return tensor_text(*tensor) + (name.empty() || name == "Variable" ? "" : "  " + quote(name));
    }
    const std::string saver = node.registered_saver ? "  stored by " + quote(node.registered_saver->name) : "";
    return saver + (total_bytes_[id] == 0 ? "" : "  " + size_text(total_bytes_[id]));
  }

  std::vector<Line> lines_below(NodeId id) const {
    const ObjectNode& node = graph_.nodes()[id];
    std::vector<Line> lines;
    for (std::size_t index = 0; variable_of(id) == nullptr && index < node.attributes.size(); ++index) {
      const ObjectNode::Attribute& attribute = node.attributes[index];
      const std::span<const TensorInfo> tensors = tensors_of(reader_, attribute);
      if (tensors.empty()) {
        lines.push_back({fmt::format("@{}  (its tensor is missing)", printable(attribute.name))});
      }
      for (const TensorInfo& tensor : tensors) {
        lines.push_back(
            {"@" + printable(attribute.name + tensor.name.substr(attribute.key.size())) + tensor_text(tensor)});
      }
    }
    for (const NodeId slot : slots_[id]) {
      const train::ObjectGraph::Origin origin = graph_.origin(slot).value();
      const std::string& name = graph_.nodes()[origin.parent].slots[origin.edge].name;
      lines.push_back({fmt::format("(slot {} of {}){}", printable(name), path_text(origin.parent), summary(slot))});
    }
    for (const ObjectNode::Child& child : node.children) {
      if (!all_ && graph_.nodes()[child.node].has_checkpoint_values == false) {
        continue;
      }
      const std::string name = child.name.empty() ? "''" : printable(child.name);
      lines.push_back(places_[child.node] == &child ? Line{name, child.node}
                                                    : Line{name + " -> " + pointer_text(child.node)});
    }
    return lines;
  }

  /// Where an object is printed, or for one that is not, its shortest path. A very long path gives way to an id, so
  /// that the output stays linear in the size of the graph.
  std::string path_text(NodeId id) const {
    const bool is_printed = id == top_ || places_[id] != nullptr;
    std::string path;
    std::size_t steps = 0;
    for (NodeId at = id; is_printed ? at != top_ : graph_.origin(at).has_value();) {
      if (++steps > kDeepestDrawn) {
        return fmt::format("(object {})", id);
      }
      path.insert(0, is_printed ? "/" + format::escape_name(places_[at]->name) : "");
      at = is_printed ? parents_[at] : graph_.origin(at).value().parent;
    }
    path = !is_printed ? graph_.path(id) : from_.empty() && !path.empty() ? path.substr(1) : from_ + path;
    return id == 0 ? "(root)" : printable(unescaped_path(path));
  }

  std::string pointer_text(NodeId id) const {
    const TensorInfo* tensor = variable_of(id);
    return path_text(id) + (tensor == nullptr ? "" : tensor_text(*tensor));
  }

  std::string indentation(const Line& line) {
    if (line.depth == 0) {
      return "";
    }
    open_branches_.resize(line.depth);
    open_branches_.back() = !line.is_last;
    std::string text;
    for (std::size_t level = 0; level + 1 < std::min(line.depth, kDeepestDrawn); ++level) {
      text += open_branches_[level] ? "│  " : "   ";
    }
    return text + (line.depth > kDeepestDrawn ? fmt::format("[{}] ", line.depth) : line.is_last ? "└─ " : "├─ ");
  }

  /// Deeper lines give their depth as a number.
  static constexpr std::size_t kDeepestDrawn = 32;

  const Reader& reader_;
  const train::ObjectGraph& graph_;
  const std::vector<ObjectKind>& kinds_;
  const std::string& from_;
  NodeId top_ = 0;
  int depth_;
  bool all_;
  /// These go by node. An object's own bytes include those of the slots about it.
  std::vector<std::vector<NodeId>> slots_;
  std::vector<std::uint64_t> own_bytes_;
  std::vector<std::uint64_t> total_bytes_;
  std::vector<const ObjectNode::Child*> places_;
  std::vector<NodeId> parents_;
  /// By depth, whether more lines follow at it.
  std::vector<bool> open_branches_;
};

}  // namespace

void draw_object_tree(std::string_view path, const TreeOptions& options,
                      const std::function<void(std::string_view line)>& print_line) {
  const Description tensors(Reader::open(path, {.io = options.io}));
  const std::string& opened = tensors.reader().path();
  if (tensors.objects() == nullptr) {
    throw NotFoundError(
        fmt::format("{} is name-based and has no object graph; 'tensorkeep ls' lists its tensors", opened));
  }
  const std::optional<NodeId> top = tensors.objects()->graph.find(options.from);
  if (!top) {
    tensors.refuse_unknown_object(options.from);
  }
  TreePrinter(tensors, options)
      .print_from(*top, printable(options.from.empty() ? without_credentials(opened) : options.from), print_line);
  std::size_t orphans = 0;
  for (std::size_t tensor = 0; options.from.empty() && tensor < tensors.size(); ++tensor) {
    orphans += tensors.place(tensor) == nullptr && !tensors.purpose(tensor).is_structure ? 1 : 0;
  }
  if (orphans != 0) {
    print_line(fmt::format("and {} outside the graph; see 'tensorkeep ls'", counted(orphans, "tensor")));
  }
}

}  // namespace tensorkeep
