#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/object_graph.h"

/// TrackableObjectGraph, and the rules that derive keys and flags from its edges. Order and paths are in ObjectGraph.
namespace tensorkeep::format {

/// The most objects in one graph. A node takes two bytes in a file and a hundred times that in memory.
constexpr std::size_t kMostGraphNodes = 4'000'000;

/// What stands between an object's path and the name of one of its attributes in a key.
constexpr std::string_view kAttributesInfix = "/.ATTRIBUTES/";

/// The step of a slot's path that parts the variable's path from the optimizer's.
constexpr std::string_view kSlotStep = ".OPTIMIZER_SLOT";

/// Throws CorruptError if the bytes are malformed, there is no root or an edge leads to no node, and UnsupportedError
/// past kMostGraphNodes.
train::ObjectGraph decode_object_graph(std::string_view bytes);

/// The bytes that TensorFlow writes for these nodes. Throws UnsupportedError past kMostGraphNodes.
std::string encode_object_graph(std::span<const train::ObjectNode> nodes);

/// A name as one step of a path: '.' becomes ".." and '/' becomes ".S".
std::string escape_name(std::string_view name);

/// The inverse of escape_name. A dot that starts no escape stands for itself, as people type it.
std::string unescape_name(std::string_view step);

/// The key of the attribute `name` of the object at `path`.
std::string attribute_key(std::string_view path, std::string_view name);

/// The graph's nodes, with the key of every attribute derived from its object's path.
/// Throws UnsupportedError if the keys together are more than an index may hold.
std::vector<train::ObjectNode> with_derived_keys(train::ObjectGraph graph);

/// Sets `has_checkpoint_values` on every node: true for one with attributes, slots or a registered saver, and for all
/// that lead to one. Every edge must lead to a node.
void mark_checkpoint_values(std::span<train::ObjectNode> nodes);

}  // namespace tensorkeep::format
