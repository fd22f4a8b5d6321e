#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>

#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"
#include "tensorkeep/object_graph.h"

namespace tensorkeep::cli {
namespace {

using train::NodeId;
using train::ObjectNode;

/// Prints each object once, where its shortest path leads, and every other edge as a pointer to that place.
class TreePrinter {
 public:
  TreePrinter(const Reader& reader, const train::ObjectGraph& graph, int depth, bool all)
      : reader_(reader), graph_(graph), depth_(depth), all_(all), slots_(graph.nodes().size()) {
    for (const NodeId id : graph.order()) {
      if (const auto& origin = graph.origin(id); origin && origin->is_slot) {
        slots_[graph.nodes()[origin->parent].slots[origin->edge].variable].push_back(id);
      }
    }
    add_up_sizes();
  }

  void print_from(NodeId top, const std::string& label) {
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

  /// The tensors that no object accounts for.
  std::size_t orphans() const {
    std::set<const TensorInfo*> known = {reader_.find(train::kObjectGraphKey)};
    for (const NodeId id : graph_.order()) {
      for (const ObjectNode::Attribute& attribute : graph_.nodes()[id].attributes) {
        for (const TensorInfo& tensor : tensors_of(reader_, attribute)) {
          known.insert(&tensor);
        }
      }
    }
    return reader_.tensors().size() - known.size();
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

  /// Breadth-first from `top`, so that below any object its children are spelled out and not pointed to.
  void choose_places(NodeId top) {
    places_.assign(graph_.nodes().size(), nullptr);
    std::vector<std::pair<NodeId, NodeId>> order = {{top, top}};
    for (std::size_t next = 0; next < order.size(); ++next) {
      const NodeId parent = order[next].first;
      for (const ObjectNode::Child& child : graph_.nodes()[parent].children) {
        if (child.node != top && places_[child.node] == nullptr) {
          places_[child.node] = &child;
          order.emplace_back(child.node, parent);
        }
      }
    }
    total_bytes_ = own_bytes_;
    for (std::size_t next = order.size() - 1; next > 0; --next) {
      total_bytes_[order[next].second] += total_bytes_[order[next].first];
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

  /// A very long path gives way to an id, so that the output stays linear in the size of the graph.
  std::string path_text(NodeId id) const {
    std::size_t steps = 0;
    for (auto origin = graph_.origin(id); origin; origin = graph_.origin(origin->parent)) {
      if (++steps > kDeepestDrawn) {
        return fmt::format("(object {})", id);
      }
    }
    return id == 0 ? "(root)" : printable(graph_.path(id));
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
  int depth_;
  bool all_;
  /// These go by node. An object's own bytes include those of the slots about it.
  std::vector<std::vector<NodeId>> slots_;
  std::vector<std::uint64_t> own_bytes_;
  std::vector<std::uint64_t> total_bytes_;
  std::vector<const ObjectNode::Child*> places_;
  /// By depth, whether more lines follow at it.
  std::vector<bool> open_branches_;
};

class TreeSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"tree", "Print the objects of an object-based checkpoint, with shapes and sizes",
            R"(An object is printed once; '->' marks other edges to it. '@' marks a value that is not a variable.
An optimizer's slots are shown under their variables.

Examples:
  tensorkeep tree run --depth 2
  tensorkeep tree run --from model/_functional/_operations)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    arguments.option("--from", "OBJECT", from_, "Start at the object with this path");
    arguments.option("--depth", "N", depth_, "Go at most N levels down");
    arguments.flag("--all", all_, "Also show objects that lead to no value");
  }

  int run(const IoOptions& io) override {
    const Reader reader = Reader::open(path_, {.io = io});
    const std::optional<train::ObjectGraph> graph = train::read_object_graph(reader);
    if (!graph) {
      throw NotFoundError(
          fmt::format("{} is name-based and has no object graph; 'tensorkeep ls' lists its tensors", reader.path()));
    }
    const std::optional<NodeId> top = graph->find(from_);
    if (!top) {
      throw NotFoundError(fmt::format("{} has no object at {}", reader.path(), quote(from_)));
    }
    TreePrinter printer(reader, *graph, depth_, all_);
    printer.print_from(*top, from_.empty() ? path_to_print(reader.path()) : printable(from_));
    if (const std::size_t orphans = from_.empty() ? printer.orphans() : 0; orphans != 0) {
      print_line(fmt::format("and {} outside the graph; see 'tensorkeep ls'", counted(orphans, "tensor")));
    }
    return kExitFine;
  }

 private:
  std::string path_;
  std::string from_;
  int depth_ = 0;
  bool all_ = false;
};

}  // namespace

void add_tree_subcommand(Subcommands& all) { all.push_back(std::make_unique<TreeSubcommand>()); }

}  // namespace tensorkeep::cli
