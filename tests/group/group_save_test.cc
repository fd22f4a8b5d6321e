#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <random>

#include "formats/file_names.h"
#include "group/group_round.h"
#include "group/thread_group.h"
#include "support/fixtures.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"

namespace tensorkeep::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Failures = std::vector<std::exception_ptr>;
using AddPieces = std::function<void(int rank, Writer& writer)>;

MATCHER(Returned, "") {
  try {
    if (arg) {
      std::rethrow_exception(arg);
    }
  } catch (const std::exception& error) {
    *result_listener << "which says: " << error.what();
  }
  return !arg;
}

MATCHER_P2(ThrewLike, is_kind, text, "") {
  try {
    if (arg) {
      std::rethrow_exception(arg);
    }
  } catch (const std::exception& error) {
    *result_listener << "which says: " << error.what();
    return is_kind(error) && testing::Value(std::string(error.what()), text);
  }
  return false;
}

template <typename Kind, typename Text>
auto threw(const Text& text) {
  return ThrewLike(
      +[](const std::exception& error) { return dynamic_cast<const Kind*>(&error) != nullptr; }, text);
}

Failures save_together(ThreadGroup& ranks, const std::function<std::string(int rank)>& path_of, const AddPieces& add,
                       const std::function<IoOptions(int rank)>& io_of = {}) {
  return ranks.run([&](int rank, const std::shared_ptr<Collective>& group) {
    Writer writer(path_of(rank), {.io = io_of ? io_of(rank) : IoOptions{}, .durable = false, .group = group});
    add(rank, writer);
    writer.commit();
  });
}

Failures save_together(int size, const std::string& path, const AddPieces& add) {
  ThreadGroup ranks(size);
  return save_together(
      ranks, [&](int) { return path; }, add);
}

void add_box(Writer& writer, const std::string& name, const Tensor& whole, const Slice& slice) {
  writer.add(name, subview(whole.view(), resolve(slice, whole.shape())), {{whole.shape(), slice}});
}

/// For three ranks: "table" is split by rows, and all of them hold "bias".
Tensors small_model(int seed) {
  return {{"table", random_tensor(DType::kFloat32, {6, 5}, seed)}, {"bias", random_tensor(DType::kInt64, {3}, seed)}};
}

AddPieces thirds_of(const Tensors& model) {
  return [model](int rank, Writer& writer) {
    add_box(writer, "table", model.at("table"), {{2 * rank, 2}, {}});
    writer.add("bias", model.at("bias").view());
  };
}

/// Cuts `box` at random until the parts are small. Some come out empty.
void cut_at_random(const Box& box, std::mt19937& random, std::vector<Box>& parts) {
  if (volume(box) < 2 || random() % 5 == 0) {
    parts.push_back(box);
    return;
  }
  const std::size_t axis = random() % box.size();
  const auto length = static_cast<std::int64_t>(random() % box[axis].length);
  Box first = box;
  Box second = box;
  first[axis].length = length;
  second[axis] = {box[axis].start + length, box[axis].length - length};
  if (length > 0 || std::ranges::count(parts, first) == 0) {
    cut_at_random(first, random, parts);
  }
  cut_at_random(second, random, parts);
}

/// Local files, of which one operation fails.
class FlakyStorage : public Storage {
 public:
  explicit FlakyStorage(int failing) : left_(failing) {}

  bool has_failed() const { return left_ < 0; }

  StorageTraits traits() const override { return {}; }
  std::optional<FileStatus> status(const std::string& path) override { return step().status(path); }
  std::vector<std::string> list(const std::string& folder) override { return step().list(folder); }
  std::unique_ptr<ReadableFile> open(const std::string& path) override { return step().open(path); }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override {
    return std::make_unique<File>(*this, step().create(path, size, durable));
  }
  void remove(const std::string& path) override { step().remove(path); }
  void rename(const std::string& from, const std::string& to) override { step().rename(from, to); }
  bool link(const std::string& from, const std::string& to) override { return step().link(from, to); }
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override { return step().try_lock(path); }

 private:
  class File : public WritableFile {
   public:
    File(FlakyStorage& storage, std::unique_ptr<WritableFile> file) : storage_(storage), file_(std::move(file)) {}
    void write(std::uint64_t offset, std::span<const char> bytes) override {
      storage_.step();
      file_->write(offset, bytes);
    }
    void close() override {
      storage_.step();
      file_->close();
    }

   private:
    FlakyStorage& storage_;
    std::unique_ptr<WritableFile> file_;
  };

  Storage& step() {
    if (left_-- == 0) {
      throw IoError("the disk is full", ENOSPC);
    }
    return *local_storage();
  }

  std::atomic<int> left_;
};

TEST(GroupSave, AnySplitOfAnyDtypeWithAnyReplicasComesBackWhole) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int size = 1 + static_cast<int>(random() % 5);
    Tensors model;
    std::vector<std::vector<std::pair<std::string, Box>>> held(size);
    for (const char* name : {"a", "b", "c"}) {
      Shape shape(random() % 4);
      std::ranges::generate(shape, [&] { return random() % 6; });
      model[name] = random_tensor(known_dtypes()[random() % known_dtypes().size()].dtype, shape, seed);
      std::vector<Box> parts;
      cut_at_random(whole_box(shape), random, parts);
      for (const Box& part : parts) {
        const unsigned holders = 1 + random() % ((1U << size) - 1);
        for (int rank = 0; rank < size; ++rank) {
          if ((holders >> rank & 1U) != 0) {
            held[rank].emplace_back(name, part);
          }
        }
      }
    }
    const TemporaryFolder folder;
    const auto add = [&](int rank, Writer& writer) {
      for (const auto& [name, part] : held[rank]) {
        add_box(writer, name, model.at(name), part);
      }
    };
    ASSERT_THAT(save_together(size, folder / "model", add), Each(Returned()));
    EXPECT_EQ(read_all(folder / "model"), model);
  }
}

TEST(GroupSave, ReplicasAreWrittenOnceAndEvenlyAndOnlyMetadataIsSent) {
  Tensors model;
  for (int layer = 0; layer < 9; ++layer) {
    model["layer" + std::to_string(layer)] = random_tensor(DType::kUInt8, {100'000}, layer);
  }
  const Tensor own = random_tensor(DType::kUInt8, {300'000});
  const TemporaryFolder folder;
  ThreadGroup ranks(4);
  const auto add = [&](int rank, Writer& writer) {
    for (const auto& [name, tensor] : model) {
      writer.add(name, tensor.view());
    }
    if (rank == 1) {
      writer.add("own", own.view());
    }
  };
  ASSERT_THAT(save_together(
                  ranks, [&](int) { return folder / "model"; }, add),
              Each(Returned()));

  for (int shard = 0; shard < 4; ++shard) {
    EXPECT_EQ(contents_of(data_path(folder / "model", shard, 4)).size(), 300'000U);
  }
  EXPECT_EQ(contents_of(data_path(folder / "model", 1, 4)), std::string(static_cast<const char*>(own.data()), 300'000));
  EXPECT_LT(ranks.bytes_sent(), 2'000U);
}

TEST(GroupSave, ABoxIsAReplicaHoweverItIsSpelled) {
  const Tensors model = small_model(1);
  const TemporaryFolder folder;
  const auto add = [&](int rank, Writer& writer) {
    add_box(writer, "table", model.at("table"), {{rank / 2 * 3, 3}, rank % 2 == 0 ? Extent{} : Extent{0, 5}});
  };
  ASSERT_THAT(save_together(4, folder / "model", add), Each(Returned()));
  EXPECT_EQ(Reader::open(folder / "model").info("table").slices.size(), 2U);
  EXPECT_EQ(read_all(folder / "model").at("table"), model.at("table"));
}

TEST(GroupSave, ATensorWithoutElementsIsListedThoughAllItsSlicesAreEmpty) {
  const Tensor empty(DType::kFloat32, {4, 0});
  const TemporaryFolder folder;
  const auto add = [&](int rank, Writer& writer) { add_box(writer, "empty", empty, {{2 * rank, 2}, {0, 0}}); };
  ASSERT_THAT(save_together(2, folder / "model", add), Each(Returned()));
  EXPECT_EQ(read_all(folder / "model"), (Tensors{{"empty", empty}}));
}

TEST(GroupSave, RanksWithNothingToWriteGetNoShard) {
  const Tensors model = small_model(1);
  for (const bool has_tensor : {true, false}) {
    const TemporaryFolder folder;
    const auto add = [&](int rank, Writer& writer) {
      if (has_tensor && rank == 2) {
        writer.add("bias", model.at("bias").view());
      }
    };
    ASSERT_THAT(save_together(3, folder / "model", add), Each(Returned()));
    EXPECT_THAT(folder.names(), ElementsAre("model.data-00000-of-00001", "model.index"));
    EXPECT_EQ(read_all(folder / "model").size(), has_tensor ? 1U : 0U);
  }
}

TEST(GroupSave, PiecesThatDoNotFitAreRefusedOnEveryRankBeforeAnyFileIsMade) {
  const Tensor table = random_tensor(DType::kFloat32, {6, 5});
  const Tensor other_dtype = random_tensor(DType::kFloat16, {6, 5});
  const Tensor other_shape = random_tensor(DType::kFloat32, {7, 5});
  const std::vector<std::pair<std::function<void(Writer&)>, std::string>> last_ranks = {
      {[](Writer&) {}, "no rank holds [4:6, 0:5]"},
      {[&](Writer& writer) {
         add_box(writer, "table", table, {{4, 2}, {0, 4}});
       },
       "no rank holds [4:6, 4:5]"},
      {[&](Writer& writer) {
         add_box(writer, "table", table, {{3, 3}, {}});
       },
       "on rank 1 overlaps [3:6, 0:5] on rank 2"},
      {[&](Writer& writer) { writer.add("table", table.view()); }, "on rank 2"},
      {[&](Writer& writer) {
         add_box(writer, "table", other_dtype, {{4, 2}, {}});
       },
       "float16 [6, 5] on rank 2"},
      {[&](Writer& writer) {
         add_box(writer, "table", other_shape, {{4, 2}, {}});
       },
       "float32 [7, 5] on rank 2"},
      {[&](Writer& writer) {
         writer.add("table", table.view(), {{{6, 5}, {{4, 6}, {}}}});
       },
       "does not lie within"},
      {[&](Writer& writer) {
         add_box(writer, "table", table, {{4, 2}, {}});
         add_box(writer, "table", table, {{4, 2}, {}});
       },
       "overlap"}};
  for (const auto& last_rank : last_ranks) {
    const TemporaryFolder folder;
    const auto add = [&](int rank, Writer& writer) {
      rank < 2 ? add_box(writer, "table", table, {{2 * rank, 2}, {}}) : last_rank.first(writer);
    };
    EXPECT_THAT(save_together(3, folder / "run/model", add),
                Each(threw<InvalidArgumentError>(AllOf(HasSubstr("'table'"), HasSubstr(last_rank.second)))));
    EXPECT_THAT(folder.names(), IsEmpty());
  }
}

TEST(GroupSave, RanksMustNameTheSameCheckpoint) {
  const TemporaryFolder folder;
  ThreadGroup ranks(3);
  const auto path_of = [&](int rank) { return folder / (rank == 1 ? "ckpt-8" : "ckpt-7"); };
  EXPECT_THAT(save_together(ranks, path_of, thirds_of(small_model(1))),
              Each(threw<InvalidArgumentError>(HasSubstr("rank 1 is saving to 'ckpt-8'"))));
  EXPECT_THAT(folder.names(), IsEmpty());
}

TEST(GroupSave, AFolderThatIsNotSharedIsNamedAsTheCauseAndKeepsWhatItHad) {
  for (const bool other_has_checkpoint : {false, true}) {
    const TemporaryFolder shared;
    const TemporaryFolder other;
    if (other_has_checkpoint) {
      ASSERT_THAT(save_together(3, other / "model", thirds_of(small_model(1))), Each(Returned()));
    }
    const std::vector<std::string> names_before = other.names();
    ThreadGroup ranks(3);
    const auto path_of = [&](int rank) { return (rank == 2 ? other : shared) / "model"; };
    EXPECT_THAT(save_together(ranks, path_of, thirds_of(small_model(2))),
                Each(threw<IoError>(HasSubstr("one folder that they share"))));
    EXPECT_THAT(shared.names(), IsEmpty());
    EXPECT_EQ(other.names(), names_before);
    if (other_has_checkpoint) {
      EXPECT_EQ(read_all(other / "model"), small_model(1));
    }
  }
}

TEST(GroupSave, AFileOfTheRightNameAndSizeDoesNotPassForARanksShard) {
  const TemporaryFolder shared;
  const TemporaryFolder other;
  const auto produce = [&](const Slice&, const MutableTensorView& out) {
    std::fill_n(static_cast<char*>(out.data), 64, 'a');
    set_contents(data_path(shared / "model", 0, 1), std::string(64, 'b'));
  };
  const auto add = [&](int rank, Writer& writer) {
    if (rank == 1) {
      writer.add("w", StreamedTensor{DType::kUInt8, {64}, produce});
    }
  };
  ThreadGroup ranks(2);
  const auto path_of = [&](int rank) { return (rank == 1 ? other : shared) / "model"; };
  EXPECT_THAT(save_together(ranks, path_of, add),
              Each(threw<IoError>(HasSubstr("another file than the one that rank 1 wrote"))));
  EXPECT_THAT(shared.names(), IsEmpty());
}

TEST(GroupSave, AStorageFailureAtAnyStepOfAnyRankReachesAllAndLeavesAWholeCheckpoint) {
  for (int victim = 0; victim < 3; ++victim) {
    for (int step = 0;; ++step) {
      SCOPED_TRACE(testing::Message() << "rank " << victim << ", step " << step);
      const TemporaryFolder folder;
      ASSERT_THAT(save_together(3, folder / "model", thirds_of(small_model(1))), Each(Returned()));
      const std::vector<std::string> usual_names = folder.names();
      const auto flaky = std::make_shared<FlakyStorage>(step);
      const auto io_of = [&](int rank) { return IoOptions{.storage = rank == victim ? flaky : nullptr}; };
      ThreadGroup ranks(3);
      const Failures failures = save_together(
          ranks, [&](int) { return folder / "model"; }, thirds_of(small_model(2)), io_of);

      const Tensors found = read_all(folder / "model");
      if (!flaky->has_failed()) {
        EXPECT_THAT(failures, Each(Returned()));
        EXPECT_EQ(found, small_model(2));
        EXPECT_GT(step, 3);
        break;
      }
      const char* said = found == small_model(2) ? "the new checkpoint is in place" : "the disk is full";
      EXPECT_THAT(failures, Each(threw<IoError>(HasSubstr(said))));
      if (victim != 0 || found != small_model(2)) {
        EXPECT_EQ(found, small_model(1));
      }
      if (victim != 0) {
        EXPECT_EQ(folder.names(), usual_names);
      }
      ASSERT_THAT(save_together(3, folder / "model", thirds_of(small_model(3))), Each(Returned()));
      EXPECT_EQ(read_all(folder / "model"), small_model(3));
    }
  }
}

TEST(GroupSave, ARankLostAtAnyCallLeavesTheOldCheckpointAndNoSuccessOrElseTheNewOne) {
  constexpr int kLastBroadcast = 5;
  for (int victim = 0; victim < 3; ++victim) {
    for (int call = 0; call <= kLastBroadcast; ++call) {
      SCOPED_TRACE(testing::Message() << "rank " << victim << ", call " << call);
      const TemporaryFolder folder;
      write_all(folder / "model", small_model(1));
      ThreadGroup ranks(3);
      ranks.cut_off(victim, call);
      std::atomic<int> warnings = 0;
      const auto io_of = [&](int) { return IoOptions{.warn = [&](const std::string&) { ++warnings; }}; };
      const Failures failures = save_together(
          ranks, [&](int) { return folder / "model"; }, thirds_of(small_model(2)), io_of);

      if (call < kLastBroadcast) {
        EXPECT_THAT(failures, Each(threw<IoError>(testing::_)));
        EXPECT_EQ(read_all(folder / "model"), small_model(1));
        continue;
      }
      EXPECT_EQ(read_all(folder / "model"), small_model(2));
      EXPECT_THAT(failures[0], Returned());
      EXPECT_THAT(failures[victim == 0 ? 1 : victim], threw<IoError>(HasSubstr("cannot tell")));
      EXPECT_EQ(warnings, victim == 0 ? 1 : 0);
    }
  }
}

TEST(GroupRound, AFailureKeepsItsTypeAndNumberAndNamesItsRank) {
  ThreadGroup ranks(3);
  const Failures failures = ranks.run([](int rank, const std::shared_ptr<Collective>& group) {
    const auto fail_with = [&](const auto& error) {
      run_round(
          *group, "a test", [&] { return rank == 2 ? throw error : std::string(); },
          [](const std::vector<std::string>&) { return std::string(); });
    };
    EXPECT_THROW(fail_with(NotFoundError("x")), NotFoundError);
    EXPECT_THROW(fail_with(CorruptError("x")), CorruptError);
    EXPECT_THROW(fail_with(MismatchError("x")), MismatchError);
    EXPECT_THROW(fail_with(UnsupportedError("x")), UnsupportedError);
    EXPECT_THAT([&] { fail_with(IoError("x", ENOSPC)); },
                testing::Throws<IoError>(testing::Property(&IoError::error_number, ENOSPC)));
    fail_with(std::out_of_range("too far"));
  });
  const auto heard = threw<IoError>(HasSubstr("rank 2 failed: too far"));
  EXPECT_THAT(failures, ElementsAre(heard, heard, threw<std::out_of_range>(HasSubstr("too far"))));
}

TEST(GroupRound, RanksAtDifferentStepsAreToldSo) {
  ThreadGroup ranks(2);
  const Failures failures = ranks.run([](int rank, const std::shared_ptr<Collective>& group) {
    run_round(
        *group, rank == 0 ? "saving" : "restoring", [] { return std::string(); },
        [](const std::vector<std::string>&) { return std::string(); });
  });
  EXPECT_THAT(failures, Each(threw<InvalidArgumentError>(HasSubstr("rank 1 is out of step"))));
}

}  // namespace
}  // namespace tensorkeep::test
