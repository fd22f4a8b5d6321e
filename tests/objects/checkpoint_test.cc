#include "tensorkeep/checkpoint.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <map>
#include <memory>

#include "support/fixtures.h"

namespace tensorkeep::train {
namespace {

using Keys = std::vector<std::string>;

Keys paths_of(Keys keys) {
  for (std::string& key : keys) {
    key = key.substr(0, key.find("/.ATTRIBUTES/VARIABLE_VALUE"));
  }
  return keys;
}

Keys stored_paths(const std::string& checkpoint) {
  Keys keys;
  for (const auto& [key, tensor] : test::read_all(checkpoint)) {
    if (key != kObjectGraphKey) {
      keys.push_back(key);
    }
  }
  return paths_of(keys);
}

struct Layer {
  std::vector<float> kernel = std::vector<float>(4);
  double scale = 0;

  void track(Tracker& tracker) {
    tracker.add("kernel", view_of(kernel, {2, 2}));
    tracker.add("scale", scale);
  }
  friend bool operator==(const Layer&, const Layer&) = default;
};

struct Net {
  Layer first{};
  std::vector<Layer> layers{};
  std::map<std::string, std::array<int, 2>> counts{};
  std::unique_ptr<Layer> head{};
  Net* self = nullptr;

  void track(Tracker& tracker) {
    tracker.add("first", first);
    tracker.add("layers", layers);
    tracker.add("counts", counts);
    tracker.add("head", head);
    tracker.add("self", self);
  }
};

struct SlotKeeper {
  Slots slots;
  void track(Tracker& tracker) { tracker.set_slots(slots); }
};

const CheckpointReadOptions kQuietRead{.read = {.io = {.warn = [](const std::string&) {}}}};

TEST(Checkpoint, StructsContainersSharingAndCyclesMakeTheRoundTrip) {
  const test::TemporaryFolder folder;
  Net source{{{1, 2, 3, 4}, 5}, {{{6, 7, 8, 9}, 10}}, {{"a/b", {11, 12}}}};
  source.self = &source;
  std::string text = "some text";
  const std::string path = Checkpoint({{"net", source}, {"alias", source.first}, {"text", text}}).save(folder / "c");
  EXPECT_EQ(stored_paths(path), (Keys{"alias/kernel", "alias/scale", "net/counts/a.Sb", "net/layers/0/kernel",
                                      "net/layers/0/scale", "save_counter", "text"}));
  Net target{.layers = {{}}, .counts = {{"a/b", {}}}};
  text.clear();
  Checkpoint checkpoint({{"net", target}, {"text", text}});
  checkpoint.restore(path).assert_consumed();
  EXPECT_EQ(std::tie(target.first, target.layers, target.counts), std::tie(source.first, source.layers, source.counts));
  EXPECT_EQ(text, "some text");
  EXPECT_EQ(checkpoint.save(folder / "c"), folder / "c-2");
}

TEST(Checkpoint, ListsObjectsWithTheirIdsAndPaths) {
  Net net;
  net.self = &net;
  const ObjectListing listing = list_objects(net);
  ASSERT_EQ(listing.objects.size(), 6);
  EXPECT_EQ(listing.graph.path(5), "first/scale");
  EXPECT_TRUE(listing.objects[listing.graph.find("self/self/first").value()] == Object(net.first));
  EXPECT_FALSE(listing.objects[0] == Object(net.first));
}

TEST(Checkpoint, ARootLendsItsEdgesAndRefusesAClash) {
  const test::TemporaryFolder folder;
  Layer layer;
  int other = 0;
  EXPECT_EQ(stored_paths(Checkpoint::rooted_at(layer, {{"x", other}, {"scale", layer.scale}}).save(folder / "c")),
            (Keys{"kernel", "save_counter", "scale", "x"}));
  EXPECT_THROW(Checkpoint::rooted_at(layer, {{"scale", other}}).write(folder / "c"), InvalidArgumentError);
}

TEST(Checkpoint, AMismatchChangesNothing) {
  const test::TemporaryFolder folder;
  int a = 1;
  std::vector<float> z(2);
  const std::string path = Checkpoint({{"a", a}, {"z", z}}).write(folder / "c");
  a = 0;
  z.resize(3);
  EXPECT_THROW(Checkpoint({{"a", a}, {"z", z}}).read(path), MismatchError);
  EXPECT_EQ(a, 0);
  Checkpoint({{"a", a}, {"z", Object::resizable(z)}}).read(path).assert_consumed();
  EXPECT_EQ(z.size(), 2);
}

TEST(Checkpoint, DeferredValuesReachObjectsThatAppearWhileOthersMove) {
  const test::TemporaryFolder folder;
  Net source{.layers = {{.scale = 1}, {.scale = 2}}, .head = std::make_unique<Layer>(Layer{.scale = 3})};
  int step = 4;
  const std::string path = Checkpoint({{"net", source}, {"step", step}}).write(folder / "c");
  Net net{.layers = {{}}};
  Checkpoint checkpoint({{"net", net}});
  const RestoreStatus status = checkpoint.read(path);
  test::write_all(path, {});
  EXPECT_THROW(status.assert_consumed(), MismatchError);

  net.layers[0].scale = 7;
  net.layers.resize(2);
  net.head = std::make_unique<Layer>();
  EXPECT_EQ(status.report().missing.size(), 4);
  checkpoint.restore_deferred();
  EXPECT_EQ(std::tuple(net.layers[0].scale, net.layers[1].scale, net.head->scale), std::tuple(7, 2, 3));

  float wrong = 0;
  EXPECT_THROW(checkpoint.add("step", wrong), MismatchError);
  EXPECT_EQ(paths_of(status.report().unused), Keys{"step"});
  step = 0;
  checkpoint.add("alias", net.layers[1]);
  checkpoint.add("step", step);
  EXPECT_EQ(step, 4);
  status.assert_consumed();
}

TEST(Checkpoint, UnusedValuesWarnOnceUnlessExpected) {
  const test::TemporaryFolder folder;
  int a = 0;
  const std::string path = Checkpoint({{"a", a}}).write(folder / "c");
  int warnings = 0;
  const CheckpointReadOptions counting{.read = {.io = {.warn = [&](const std::string&) { ++warnings; }}}};
  Checkpoint().read(path, counting).expect_partial();
  EXPECT_EQ(warnings, 0);
  EXPECT_THROW(Checkpoint().read(path, counting).assert_nontrivial_match(), MismatchError);
  EXPECT_EQ(warnings, 1);
}

TEST(Checkpoint, SlotsAreSavedWithTheirVariablesAndCreatedByARestore) {
  const test::TemporaryFolder folder;
  Layer source;
  SlotKeeper trained;
  trained.slots.get(source.kernel, "m").mutable_values<float>()[3] = 9;
  const std::string path = Checkpoint({{"layer", source}, {"opt", trained}}).write(folder / "c");
  EXPECT_EQ(stored_paths(path), (Keys{"layer/kernel", "layer/kernel/.OPTIMIZER_SLOT/opt/m", "layer/scale"}));

  Layer layer;
  SlotKeeper fresh;
  Checkpoint checkpoint({{"opt", fresh}});
  const RestoreStatus status = checkpoint.read(path);
  EXPECT_EQ(fresh.slots.find(layer.kernel, "m"), nullptr);
  checkpoint.add("layer", layer);
  EXPECT_EQ(fresh.slots.get(layer.kernel, "m"), test::tensor_of<float>({0, 0, 0, 9}, {2, 2}));
  status.assert_consumed();

  Checkpoint twice({{"layer", source}, {"opt", trained}, {"m", trained.slots.get(source.kernel, "m")}});
  EXPECT_THROW(twice.write(folder / "c"), UnsupportedError);
}

TEST(Checkpoint, AHashTableOfTensorFlowIsRestoredThroughAnAttribute) {
  struct Table {
    Tensor keys{DType::kString, {0}};
    void track(Tracker& tracker) { tracker.add_attribute("table", Object::resizable(keys), "-keys"); }
  } table;
  const std::string path = test::fixture("tf2.10-v2-hash-tables");
  Checkpoint({{"words", table}}).read(path, kQuietRead).assert_existing_objects_matched();
  EXPECT_EQ(table.keys, Reader::open(path).read("words/.ATTRIBUTES/table-keys"));
}

TEST(Checkpoint, NamesServeStandInsAndNameBasedCheckpoints) {
  const test::TemporaryFolder folder;
  const Variable w("w", test::tensor_of<int>({1}, {}));
  const Variable copy("copy", test::tensor_of<int>({2}, {}));
  const Reader reader = Reader::open(Checkpoint({{"a", w}}).write(folder / "c", {}, {{w, copy}}));
  const ObjectNode::Attribute attribute = read_object_graph(reader).value().nodes()[1].attributes.at(0);
  EXPECT_EQ(attribute, (ObjectNode::Attribute{"VARIABLE_VALUE", "copy", "a/.ATTRIBUTES/VARIABLE_VALUE"}));
  EXPECT_EQ(reader.read(attribute.key).values<int>()[0], 2);

  Checkpoint({{"a", w}})
      .restore(test::write_all(folder / "names", {{"w", test::tensor_of<int>({3}, {})}}))
      .assert_consumed();
  EXPECT_EQ(*static_cast<const int*>(w.value().data), 3);
}

TEST(Checkpoint, AChainOf100000ObjectsNeedsNoRecursion) {
  struct Link {
    Link* next = nullptr;
    std::optional<int> value{};
    void track(Tracker& tracker) {
      tracker.add("next", next);
      tracker.add("value", value);
    }
  };
  const test::TemporaryFolder folder;
  std::deque<Link> chain(100'000);
  for (std::size_t at = 1; at < chain.size(); ++at) {
    chain[at - 1].next = &chain[at];
  }
  chain.back().value = 5;
  Checkpoint checkpoint({{"chain", chain.front()}});
  const std::string path = checkpoint.write(folder / "c");
  chain.back().value = 0;
  checkpoint.read(path).assert_consumed();
  EXPECT_EQ(chain.back().value, 5);
}

}  // namespace
}  // namespace tensorkeep::train
