#include "tensorkeep/saver.h"

#include <gmock/gmock.h>

#include "support/watched_storage.h"
#include "tensorkeep/state_file.h"
#include "tensorkeep/warm_start.h"

namespace tensorkeep::test {
namespace {

train::Variable scalar_variable(const std::string& name, float value, const std::string& device = "") {
  return {name, tensor_of<float>({value}, {}), {.device = device}};
}

float& value_in(const train::Variable& variable) { return *static_cast<float*>(variable.value().data); }

/// Does what the stock builder does, by the road of a derived one, and notes each call.
class NotingBuilder : public train::BaseSaverBuilder {
 public:
  using BaseSaverBuilder::BaseSaverBuilder;

  void save_op(const std::string& filename, train::Saveables saveables, const WriteOptions& options) override {
    ++saves;
    BaseSaverBuilder::save_op(filename, saveables, options);
  }
  std::vector<Tensor> restore_op(const Reader& checkpoint, const std::shared_ptr<train::SaveableObject>& saveable,
                                 int preferred_shard) override {
    restores += saveable->name() + std::to_string(preferred_shard);
    return BaseSaverBuilder::restore_op(checkpoint, saveable, preferred_shard);
  }

  std::atomic<int> saves = 0;
  std::string restores;
};

/// Keys whose number changes, as in a hash table.
class GrowingTable : public train::SaveableObject {
 public:
  GrowingTable()
      : SaveableObject(
            "t", {{"t-keys", train::LazyTensor{DType::kInt64, [this] { return Tensor::copy_of(view_of(keys)); }}}}) {}

  void restore(std::span<const Tensor> tensors, const std::vector<Shape>* /*shapes*/) override {
    keys.assign(tensors[0].values<std::int64_t>().begin(), tensors[0].values<std::int64_t>().end());
  }

  std::vector<std::int64_t> keys;
};

TEST(Saver, RestoresVariablesSlicesAndSaveablesInPlace) {
  const TemporaryFolder folder;
  std::vector<float> top = {1, 2};
  std::vector<float> bottom = {3};
  const std::vector<train::Variable> parts = {{"p", view_of(top), {ShapeAndSlice::parse("3 0,2")}},
                                              {"p", view_of(bottom), {ShapeAndSlice::parse("3 2,1")}}};
  const train::Variable bias = scalar_variable("b", 4);
  const auto table = std::make_shared<GrowingTable>();
  train::Saver saver({bias, {"y", parts}, table}, {.durable = false});
  table->keys = {7, 8};
  const std::string path = saver.save(folder / "m", {.global_step = 7}).value();
  EXPECT_EQ(path, folder / "m-7");
  EXPECT_EQ(read_all(path), (Tensors{{"b", tensor_of<float>({4}, {})},
                                     {"t-keys", tensor_of<std::int64_t>({7, 8}, {2})},
                                     {"y", tensor_of<float>({1, 2, 3}, {3})}}));
  top[1] = bottom[0] = value_in(bias) = 0;
  table->keys.clear();
  saver.restore(path);
  EXPECT_EQ(top[1] + bottom[0] + value_in(bias), 9);
  EXPECT_THAT(table->keys, testing::ElementsAre(7, 8));
}

TEST(Saver, ADeferredListMayGrowUntilTheBuild) {
  const TemporaryFolder folder;
  const auto list = std::make_shared<train::VarList>();
  train::Saver saver = train::Saver::deferred(list, {.durable = false});
  EXPECT_THROW(saver.save(folder / "m"), InvalidArgumentError);
  list->emplace_back(scalar_variable("early", 1));
  saver.build();
  list->emplace_back(scalar_variable("late", 2));
  saver.build();
  EXPECT_THAT(read_all(saver.save(folder / "m").value()), testing::ElementsAre(testing::Key("early")));
}

TEST(Builder, ADerivedOneIsCalledForEachShardWithItsNumber) {
  for (const int version : {1, 2}) {
    const TemporaryFolder folder;
    const auto builder = std::make_shared<NotingBuilder>(version);
    const train::SaverOps ops(
        {scalar_variable("a", 1, "/cpu:10"), scalar_variable("b", 2, "/device:CPU:2"), scalar_variable("c", 3, "cpu:0"),
         scalar_variable("d", 4, "/cpu:2"), scalar_variable("e", 5)},
        {.sharded = true, .builder = builder, .filename = folder / "m", .durable = false});
    ops.restore(ops.save());
    EXPECT_EQ(builder->saves, 4);
    EXPECT_EQ(builder->restores, "e0c1a2b3d3");
    EXPECT_EQ(folder.names().size(), version == 1 ? 4 : 5);
  }
}

TEST(Builder, TheBulkOneReadsOnceWhereTheBaseOneReadsEachSaveable) {
  const TemporaryFolder folder;
  train::VarList list;
  for (const char* name : {"a", "b", "c", "d", "e"}) {
    list.emplace_back(scalar_variable(name, 1));
  }
  const std::string path = train::SaverOps(list, {.build_restore = false, .durable = false}).save(folder / "m");
  const auto reads_with = [&](std::shared_ptr<train::BaseSaverBuilder> builder) {
    const auto storage = std::make_shared<WatchedStorage>();
    const Reader checkpoint = Reader::open(path, {{storage}});
    storage->reads = 0;
    train::SaverOps(list, {.builder = std::move(builder), .build_save = false}).restore(checkpoint);
    return storage->reads.load();
  };
  EXPECT_EQ(reads_with(nullptr), 1);
  EXPECT_EQ(reads_with(std::make_shared<train::BaseSaverBuilder>()), 5);
}

TEST(Saver, WritesDataThenIndexThenStateAndOnlyThenDeletes) {
  const TemporaryFolder folder;
  const auto storage = std::make_shared<WatchedStorage>();
  train::Saver saver({scalar_variable("a", 1)}, {.io = {storage}, .max_to_keep = 1});
  saver.save(folder / "m", {.global_step = 1});
  storage->changes.clear();
  saver.save(folder / "m", {.global_step = 2});
  std::erase_if(storage->changes, [](const std::string& change) {
    return change.starts_with("lock") || change.starts_with("write") || change.starts_with("close") ||
           change.find(".tk-tmp-") != std::string::npos || change.ends_with(".tk-keep");
  });
  const std::string sync = "sync folder";
  EXPECT_THAT(storage->changes,
              testing::ElementsAre("create m-2.tk-unlisted", sync, sync, "create m-2.data-00000-of-00001", sync,
                                   "rename m-2.index", sync, "create m-1.tk-unlisted", sync, "rename checkpoint", sync,
                                   "remove m-1.index", sync, "remove m-1.data-00000-of-00001", sync,
                                   "remove m-1.tk-unlisted", "remove m-2.tk-unlisted"));
}

struct SaverStyle {
  int version;
  bool sharded;
  bool derived;
};

/// Stops the second of three saves after `allowed` changes. Returns whether it got through without meeting the stop.
bool check_interrupted_save(SaverStyle style, int allowed, bool dies) {
  const TemporaryFolder folder;
  const train::Variable a = scalar_variable("a", 1, "/cpu:0");
  const train::Variable b = scalar_variable("b", 1, "/cpu:1");
  const auto storage = std::make_shared<WatchedStorage>();
  const auto save = [&](int step, std::shared_ptr<Storage> through) {
    value_in(a) = value_in(b) = static_cast<float>(step);
    train::Saver({a, b}, {.io = {.storage = std::move(through), .threads = 1, .warn = ignore_warning},
                          .sharded = style.sharded,
                          .max_to_keep = 1,
                          .builder = style.derived ? std::make_shared<NotingBuilder>(style.version) : nullptr,
                          .write_version = style.version})
        .save(folder / "m", {.global_step = step});
  };
  save(1, std::make_shared<WatchedStorage>());
  storage->stop_after(allowed, dies);
  bool returned = true;
  try {
    save(2, storage);
  } catch (const IoError&) {
    returned = false;
  }
  train::Saver({a, b}).restore(train::latest_checkpoint(folder.path()).value());
  EXPECT_EQ(value_in(a), value_in(b));
  EXPECT_THAT(value_in(a), testing::AnyOf(2, returned ? 2 : 1));

  save(3, std::make_shared<WatchedStorage>());
  for (const std::string& name : folder.names()) {
    EXPECT_THAT(name, testing::AnyOf("checkpoint", testing::StartsWith("m-3")));
    EXPECT_THAT(name, testing::Not(testing::AnyOf(testing::HasSubstr(".tk-"), testing::HasSubstr("_temp"))));
  }
  return !storage->stopped();
}

TEST(Saver, AKillOrAnErrorAtAnyStepLeavesAWholeCheckpointAndTheNextSaveClearsUp) {
  for (const SaverStyle style : {SaverStyle{2, false, false},
                                 {2, true, false},
                                 {2, true, true},
                                 {1, false, false},
                                 {1, true, false},
                                 {1, true, true}}) {
    for (const bool dies : {true, false}) {
      for (int allowed = 0;; ++allowed) {
        SCOPED_TRACE(testing::Message() << "V" << style.version << " sharded " << style.sharded << " derived "
                                        << style.derived << " dies " << dies << " after " << allowed);
        if (check_interrupted_save(style, allowed, dies)) {
          break;
        }
      }
    }
  }
}

TEST(WarmStart, PatternsAreRe2AndMatchTheStartOfAName) {
  const TemporaryFolder folder;
  const Tensor one = tensor_of<float>({1}, {});
  write_all(folder / "m", {{"old/a", one}, {"x/old/a", one}}, {.durable = false});
  const std::vector variables = {scalar_variable("old/a", 0), scalar_variable("x/old/a", 0)};
  EXPECT_THAT(train::warm_start(folder / "m", variables, {.vars_to_warm_start = {"o.d"}}),
              testing::ElementsAre(train::Assignment{"old/a", "old/a"}));
  EXPECT_EQ(value_in(variables[0]), 1);
  EXPECT_EQ(value_in(variables[1]), 0);
  EXPECT_THROW(train::warm_start(folder / "m", variables, {.vars_to_warm_start = {"("}}), InvalidArgumentError);
}

}  // namespace
}  // namespace tensorkeep::test
