// What restore_or_initialize and retention make of a damaged folder.

#include <gmock/gmock.h>

#include "reliability/counts.h"
#include "reliability/damage.h"
#include "reliability/training_run.h"
#include "storage/files.h"

namespace tensorkeep::test {
namespace {

constexpr const char* kStateFile = "/runs/first/checkpoint";

std::string numbered_file(int version, std::string_view suffix) {
  return fmt::format("/runs/first/ckpt-{}{}", version, suffix);
}

constexpr std::string_view kDataSuffix = ".data-00000-of-00001";

/// The versions 8, 9 and 10, so that one flipped bit can turn a name into another one, and text order is not age.
DiskImage three_checkpoints() {
  SimulatedDisk disk;
  TrainingRun run(site_on(disk), {.max_to_keep = 3});
  for (int version = 8; version <= 10; ++version) {
    run.save(version);
  }
  return disk.state().image();
}

TEST(Resuming, WithAnyBitOfTheStateFileFlippedOrAnyLengthCutFindsTheNewest) {
  DiskImage ours = three_checkpoints();
  DiskImage without_checksum = ours;
  // TensorFlow writes the same without the last line, which has the checksum.
  without_checksum[kStateFile].erase(without_checksum[kStateFile].find('#'));
  for (const DiskImage& image : {ours, without_checksum}) {
    SimulatedDisk disk(image);
    const DamageCounts counts = for_each_damage(disk.bytes_of(kStateFile), [&](const std::string& damage) {
      try {
        EXPECT_EQ(TrainingRun(site_on(disk)).resume(), 10) << damage;
      } catch (const Error& error) {
        ADD_FAILURE() << damage << ": " << error.what();
      }
    });
    print_counts("state file {} a checksum: {} bits flipped, {} lengths cut", image == ours ? "with" : "without",
                 counts.flips, counts.cuts);
  }
}

TEST(Resuming, WithAnyBitOfTheNewestFlippedOrAnyLengthCutWarnsAndFindsTheOneBefore) {
  SimulatedDisk disk(three_checkpoints());
  DamageCounts counts;
  for (const std::string_view suffix : {std::string_view(".index"), kDataSuffix}) {
    counts += for_each_damage(disk.bytes_of(numbered_file(10, suffix)), [&](const std::string& damage) {
      Site site = site_on(disk);
      bool warned = false;
      site.io.warn = [&](const std::string&) { warned = true; };
      // Some bits of an index are never read.
      const std::optional<int> version = TrainingRun(site).resume();
      EXPECT_EQ(version, warned || suffix == kDataSuffix ? 9 : 10) << suffix << " " << damage;
      EXPECT_EQ(warned, version == 9) << suffix << " " << damage;
    });
  }
  print_counts("newest checkpoint: {} bits flipped, {} lengths cut", counts.flips, counts.cuts);
}

TEST(Resuming, NeverStartsAfreshBesideCheckpointsThatItCannotRead) {
  using Harm = std::function<void(SimulatedDisk&, const std::string& path)>;
  const Harm keep = [](SimulatedDisk&, const std::string&) {};
  const Harm remove = [](SimulatedDisk& disk, const std::string& path) { disk.remove(path); };
  const Harm empty = [](SimulatedDisk& disk, const std::string& path) { disk.bytes_of(path).clear(); };
  const Harm flip = [](SimulatedDisk& disk, const std::string& path) { disk.bytes_of(path)[0] ^= 1; };
  const std::map<std::string, Harm> harms = {{"kept", keep}, {"removed", remove}, {"empty", empty}, {"flipped", flip}};
  for (const auto& [state_fate, harm_state] : harms) {
    for (const auto& [fate, harm] : harms) {
      for (const std::string_view suffix : {std::string_view(".index"), kDataSuffix}) {
        SCOPED_TRACE(fmt::format("state file {}, every {} {}", state_fate, suffix, fate));
        SimulatedDisk disk(three_checkpoints());
        harm_state(disk, kStateFile);
        for (int version = 8; version <= 10; ++version) {
          harm(disk, numbered_file(version, suffix));
        }
        const DiskImage before = disk.state().image();
        TrainingRun run(site_on(disk));
        if (fate == "kept") {
          EXPECT_EQ(run.resume(), 10);
        } else {
          EXPECT_THROW(run.resume(), Error);
          EXPECT_EQ(run.version(), 0);
        }
        EXPECT_TRUE(disk.state().image() == before);
      }
    }
  }
}

TEST(Resuming, NeverStartsAfreshBesideTheDataOfItsOnlyCheckpoint) {
  for (const DiskKind kind : {DiskKind::kFileSystem, DiskKind::kObjectStore}) {
    SimulatedDisk disk(DiskState(), kind);
    TrainingRun(site_on(disk)).save(1);
    disk.remove(kStateFile);
    disk.remove(numbered_file(1, ".index"));
    EXPECT_THROW(TrainingRun(site_on(disk)).resume(), NotFoundError);
  }
}

TEST(Retention, DoesNotCountACheckpointThatWasFoundDamaged) {
  SimulatedDisk disk(three_checkpoints());
  disk.bytes_of(numbered_file(10, kDataSuffix))[0] ^= 1;
  TrainingRun run(site_on(disk), {.max_to_keep = 3});
  ASSERT_EQ(run.resume(), 9);
  run.save(11);
  for (const int version : {8, 9, 11}) {
    EXPECT_EQ(version_in(Reader::open(numbered_file(version, ""), {.io = disk.io()})), version);
  }
}

}  // namespace
}  // namespace tensorkeep::test
