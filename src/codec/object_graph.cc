#include "codec/object_graph.h"

#include <fmt/core.h>

#include <numeric>
#include <utility>

#include "codec/wire.h"
#include "core/limits.h"

namespace tensorkeep::format {
namespace {

using train::NodeId;
using train::ObjectNode;

void check_graph_size(std::size_t nodes) {
  if (nodes > kMostGraphNodes) {
    throw UnsupportedError(fmt::format("the object graph is past the limit of {} objects", kMostGraphNodes));
  }
}

/// Where the fields of a flat message go, by number. A negative id becomes one that no graph has.
struct GraphField {
  std::uint32_t number;
  std::string* text = nullptr;
  NodeId* id = nullptr;
};

void decode_graph_fields(std::string_view bytes, std::initializer_list<GraphField> fields) {
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    for (const GraphField& field : fields) {
      if (field.text != nullptr && message.tag_and_type() == bytes_field(field.number)) {
        *field.text = get_bytes(message);
        return;
      }
      if (field.id != nullptr && message.tag_and_type() == varint_field(field.number)) {
        *field.id = message.get_uint64();
        return;
      }
    }
    message.skip();
  });
}

ObjectNode decode_graph_node(std::string_view bytes) {
  ObjectNode node;
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case bytes_field(1): {
        ObjectNode::Child& child = node.children.emplace_back();
        decode_graph_fields(get_bytes(message), {{1, nullptr, &child.node}, {2, &child.name}});
        break;
      }
      case bytes_field(2): {
        ObjectNode::Attribute& value = node.attributes.emplace_back();
        decode_graph_fields(get_bytes(message), {{1, &value.name}, {2, &value.full_name}, {3, &value.key}});
        break;
      }
      case bytes_field(3): {
        ObjectNode::Slot& slot = node.slots.emplace_back();
        decode_graph_fields(get_bytes(message),
                            {{1, nullptr, &slot.variable}, {2, &slot.name}, {3, nullptr, &slot.node}});
        break;
      }
      case bytes_field(4): {
        ObjectNode::RegisteredSaver& saver = node.registered_saver.emplace();
        decode_graph_fields(get_bytes(message), {{1, &saver.name}, {2, &saver.object_name}});
        break;
      }
      case bytes_field(5): {
        NodeId flag = 0;
        decode_graph_fields(get_bytes(message), {{1, nullptr, &flag}});
        node.has_checkpoint_values = flag != 0;
        break;
      }
      default:
        message.skip();
    }
  });
  return node;
}

/// Appends flat messages to a node's bytes, leaving out the fields that are at their default.
class GraphRecord {
 public:
  GraphRecord& text(std::uint32_t number, const std::string& value) {
    if (!value.empty()) {
      protozero::pbf_writer(fields_).add_string(number, value);
    }
    return *this;
  }

  GraphRecord& id(std::uint32_t number, NodeId value) {
    if (value != 0) {
      protozero::pbf_writer(fields_).add_uint64(number, value);
    }
    return *this;
  }

  void append_to(std::string& node, std::uint32_t number) {
    protozero::pbf_writer(node).add_message(number, fields_);
    fields_.clear();
  }

 private:
  std::string fields_;
};

void encode_graph_node(const ObjectNode& node, GraphRecord& record, std::string& out) {
  for (const ObjectNode::Child& child : node.children) {
    record.id(1, child.node).text(2, child.name).append_to(out, 1);
  }
  for (const ObjectNode::Attribute& value : node.attributes) {
    record.text(1, value.name).text(2, value.full_name).text(3, value.key).append_to(out, 2);
  }
  for (const ObjectNode::Slot& slot : node.slots) {
    record.id(1, slot.variable).text(2, slot.name).id(3, slot.node).append_to(out, 3);
  }
  if (node.registered_saver) {
    record.text(1, node.registered_saver->name).text(2, node.registered_saver->object_name).append_to(out, 4);
  }
  if (node.has_checkpoint_values) {
    record.id(1, *node.has_checkpoint_values ? 1 : 0).append_to(out, 5);
  }
}

}  // namespace

train::ObjectGraph decode_object_graph(std::string_view bytes) {
  std::vector<std::string_view> records;
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    if (message.tag_and_type() == bytes_field(1)) {
      check_graph_size(records.size() + 1);
      records.push_back(get_bytes(message));
    } else {
      message.skip();
    }
  });
  std::vector<ObjectNode> nodes;
  nodes.reserve(records.size());
  for (const std::string_view record : records) {
    nodes.push_back(decode_graph_node(record));
  }
  try {
    return train::ObjectGraph(std::move(nodes));
  } catch (const InvalidArgumentError& error) {
    throw CorruptError(error.what());
  }
}

std::string encode_object_graph(std::span<const ObjectNode> nodes) {
  check_graph_size(nodes.size());
  std::string bytes;
  std::string node_bytes;
  GraphRecord record;
  for (const ObjectNode& node : nodes) {
    node_bytes.clear();
    encode_graph_node(node, record, node_bytes);
    protozero::pbf_writer(bytes).add_message(1, node_bytes);
  }
  return bytes;
}

std::string escape_name(std::string_view name) {
  std::string step;
  for (const char c : name) {
    if (c == '.' || c == '/') {
      step += '.';
    }
    step += c == '/' ? 'S' : c;
  }
  return step;
}

std::string unescape_name(std::string_view step) {
  std::string name;
  for (std::size_t at = 0; at < step.size(); ++at) {
    if (step[at] == '.' && at + 1 < step.size() && (step[at + 1] == '.' || step[at + 1] == 'S')) {
      name += step[++at] == 'S' ? '/' : '.';
    } else {
      name += step[at];
    }
  }
  return name;
}

std::string attribute_key(std::string_view path, std::string_view name) {
  std::string key;
  key.reserve(path.size() + kAttributesInfix.size() + name.size());
  return key.append(path).append(kAttributesInfix).append(escape_name(name));
}

std::vector<ObjectNode> with_derived_keys(train::ObjectGraph graph) {
  std::vector<std::string> keys;
  std::uint64_t bytes = 0;
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    const std::vector<ObjectNode::Attribute>& attributes = graph.nodes()[id].attributes;
    // Spelling out the path of every link of a long chain would take quadratic time.
    const std::string path = attributes.empty() ? "" : graph.path(id);
    for (const ObjectNode::Attribute& attribute : attributes) {
      bytes += keys.emplace_back(attribute_key(path, attribute.name)).size();
    }
    if (bytes > limits::kIndexBytes) {
      throw UnsupportedError(fmt::format(
          "the objects are nested so deeply that their keys are past the limit of {} bytes", limits::kIndexBytes));
    }
  }
  std::vector<ObjectNode> nodes = std::move(graph).release();
  auto key = keys.begin();
  for (ObjectNode& node : nodes) {
    for (ObjectNode::Attribute& attribute : node.attributes) {
      attribute.key = std::move(*key++);
    }
  }
  return nodes;
}

void mark_checkpoint_values(std::span<ObjectNode> nodes) {
  // The parents of node n are parents[first[n]] up to parents[first[n + 1]].
  std::vector<std::size_t> first(nodes.size() + 1);
  for (const ObjectNode& node : nodes) {
    for (const ObjectNode::Child& child : node.children) {
      ++first[child.node];
    }
  }
  std::partial_sum(first.begin(), first.end(), first.begin());
  std::vector<NodeId> parents(first.back());
  std::vector<NodeId> marked;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    ObjectNode& node = nodes[id];
    for (const ObjectNode::Child& child : node.children) {
      parents[--first[child.node]] = id;
    }
    const bool holds = !node.attributes.empty() || !node.slots.empty() || node.registered_saver.has_value();
    node.has_checkpoint_values = holds;
    if (holds) {
      marked.push_back(id);
    }
  }
  while (!marked.empty()) {
    const NodeId id = marked.back();
    marked.pop_back();
    for (std::size_t at = first[id]; at < first[id + 1]; ++at) {
      if (std::exchange(nodes[parents[at]].has_checkpoint_values, true) == false) {
        marked.push_back(parents[at]);
      }
    }
  }
}

}  // namespace tensorkeep::format
