#include "codec/object_graph.h"

#include <gtest/gtest.h>

#include "support/fixtures.h"

namespace tensorkeep::train {
namespace {

std::string stored_graph_bytes(const char* checkpoint) {
  return Reader::open(test::fixture(checkpoint)).read(kObjectGraphKey).values<std::string>()[0];
}

TEST(ObjectGraph, OurRulesGiveTheBytesThatTensorFlowWrote) {
  for (const char* checkpoint :
       {"tf2.10-v2-keras2", "tf2.10-v2-hash-tables", "tf2.19-v2-objects", "tf2.19-v2-keras3"}) {
    SCOPED_TRACE(checkpoint);
    const std::string bytes = stored_graph_bytes(checkpoint);
    std::vector<ObjectNode> nodes = format::decode_object_graph(bytes).release();
    for (ObjectNode& node : nodes) {
      node.has_checkpoint_values.reset();
      for (ObjectNode::Attribute& attribute : node.attributes) {
        attribute.key.clear();
      }
    }
    format::mark_checkpoint_values(nodes);
    EXPECT_EQ(format::encode_object_graph(format::with_derived_keys(ObjectGraph(nodes))), bytes);
  }
}

TEST(ObjectGraph, DamagedBytesAreRefusedOrGiveAGraphThatCanBeWalked) {
  const std::string whole = stored_graph_bytes("tf2.19-v2-objects");
  int refused = 0;
  const auto attempt = [&](const std::string& bytes) {
    try {
      const ObjectGraph graph = format::decode_object_graph(bytes);
      for (const NodeId id : graph.order()) {
        ASSERT_LT(graph.find(graph.path(id)).value_or(0), graph.nodes().size());
      }
    } catch (const CorruptError&) {
      ++refused;
    }
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    attempt(whole.substr(0, at));
  }
  EXPECT_GT(refused, whole.size() * 9 / 10);
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] ^= static_cast<char>(1U << bit % 8);
    attempt(flipped);
  }
}

TEST(ObjectGraph, AnEdgeThatLeadsNowhereIsCorruption) {
  for (const ObjectNode& root : {ObjectNode{.children = {{"a", 1}}}, ObjectNode{.children = {{"a", SIZE_MAX}}},
                                 ObjectNode{.slots = {{1, "m", 0}}}, ObjectNode{.slots = {{0, "m", 1}}}}) {
    EXPECT_THROW(format::decode_object_graph(format::encode_object_graph({&root, 1})), CorruptError);
  }
  EXPECT_THROW(format::decode_object_graph(""), CorruptError);
}

TEST(ObjectGraph, TooManyNodesAreRefusedBeforeTheyAreBuilt) {
  std::string bytes(2 * (format::kMostGraphNodes + 1), '\0');
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    bytes[at] = '\x0a';
  }
  EXPECT_THROW(format::decode_object_graph(bytes), UnsupportedError);
}

TEST(ObjectGraph, EscapingCanBeUndone) {
  EXPECT_EQ(format::escape_name("a/b.c"), "a.Sb..c");
  for (const char* name : {"", ".", "/", "./", ".S", "..S", "/.", "S./S"}) {
    EXPECT_EQ(format::unescape_name(format::escape_name(name)), name);
  }
}

}  // namespace
}  // namespace tensorkeep::train
