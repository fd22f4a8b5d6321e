// Long random histories of one folder, against a model of what must be in it.

#include <gmock/gmock.h>

#include <random>

#include "folder/inventory.h"
#include "reliability/counts.h"
#include "reliability/power_cuts.h"
#include "reliability/training_run.h"
#include "series/series.h"
#include "storage/paths.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/saver.h"

namespace tensorkeep::test {
namespace {

constexpr std::size_t kModelKeeps = 2;

/// Other programs' files, named as ours might be.
DiskImage bystanders() {
  const std::string text(100, 'x');
  const std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
  const std::string shard = std::string(1, static_cast<char>(header.size())) + std::string(7, '\0') + header + "x";
  return {{"/runs/first/docs.index", text},
          {"/runs/first/docs.meta", text},
          {"/runs/first/two-00000-of-00001", text},
          {"/runs/first/ckpt-1.notes", text},
          {"/runs/first/photo.jpg.tempstate1", text},
          {"/runs/first/m-2_temp/part-00000", text},
          {"/runs/first/w-00001-of-00002.safetensors", shard},
          {"/runs/first/w-00002-of-00002.safetensors", shard}};
}

class FolderModel {
 public:
  explicit FolderModel(unsigned seed) : random_(seed) {}

  /// Does one random thing, which is killed at a random step about one time in three, and checks the folder.
  void step() {
    constexpr std::array kActions = {&FolderModel::save_plain,   &FolderModel::save_plain,
                                     &FolderModel::remove_plain, &FolderModel::save_managed,
                                     &FolderModel::save_managed, &FolderModel::save_with_saver,
                                     &FolderModel::change_pin,   &FolderModel::run_tidy};
    ++version_;
    (this->*kActions.at(pick(kActions.size())))();
    check();
  }

  /// After one more save of each series and a `tidy`, all that is left is accounted for.
  void finish() {
    may_kill_ = false;
    for (const auto action : {&FolderModel::save_managed, &FolderModel::save_with_saver, &FolderModel::run_tidy}) {
      ++version_;
      (this->*action)();
    }
    check();
    SimulatedDisk disk(state_);
    const Inventory inventory(disk, site_on(disk).folder);
    std::set<std::string> accounted = {"/runs/first/checkpoint", "/runs/first/m-2_temp"};
    for (const auto& [path, at] : inventory.paths()) {
      for (const StoredCheckpoint& found : inventory.examine(at)) {
        EXPECT_TRUE(found.complete() || found.is_foreign) << found.defect;
        accounted.insert({found.commit_point, notes_path(path), path + ".meta"});
        accounted.insert(found.shards.begin(), found.shards.end());
      }
    }
    for (const std::string& file : paths_in_folder(disk, inventory.folder())) {
      EXPECT_TRUE(accounted.contains(file) || bystanders().contains(file)) << file << listing_of(state_.image());
    }
  }

  int kills() const { return kills_; }

 private:
  struct PlainPath {
    /// What it may load; 0 is nothing.
    std::set<int> versions = {0};
    /// Killed saves, which `tidy` may finish while nothing is there.
    std::set<int> unfinished{};
  };

  std::size_t pick(std::size_t count) { return random_() % count; }

  /// Returns whether `action` ran to its end. Otherwise the disk is as it was at the kill.
  bool attempt(const std::function<void(const Site&)>& action) {
    SimulatedDisk disk(state_);
    std::optional<DiskState> killed;
    std::size_t steps_left = may_kill_ && pick(2) == 0 ? 1 + pick(30) : 0;
    disk.after_step = [&](const DiskStep& step) {
      if (step.changes && steps_left != 0 && --steps_left == 0) {
        killed = disk.state();
      }
    };
    action(site_on(disk));
    state_ = DiskState(killed.value_or(disk.state()).image());
    kills_ += killed ? 1 : 0;
    return !killed;
  }

  std::pair<const std::string, PlainPath>& pick_plain() {
    return *std::next(plain_.begin(), static_cast<int>(pick(plain_.size())));
  }

  void save_plain() {
    auto& [name, model] = pick_plain();
    const Format format = std::array{Format::kV1, Format::kV2, Format::kSafetensors}.at(pick(3));
    const int shards = std::array{0, 2, 3}.at(pick(3));
    bool is_refused = false;
    const bool has_returned = attempt([&, &name = name](const Site& site) {
      try {
        write_all(join_path(site.folder, name), tensors_of_version(version_),
                  {.io = site.io, .format = format, .shards = shards});
      } catch (const UnsupportedError&) {
        is_refused = true;
      } catch (const InvalidArgumentError&) {
        is_refused = true;
      }
    });
    EXPECT_TRUE(!is_refused || (format == Format::kV1 && shards > 0)) << name;
    if (!is_refused) {
      model.unfinished.insert(version_);
      model.versions.insert(version_);
      model = has_returned ? PlainPath{{version_}} : model;
    }
  }

  void remove_plain() {
    auto& [name, model] = pick_plain();
    const bool has_returned = attempt(
        [&name = name](const Site& site) { train::remove_checkpoint(join_path(site.folder, name), {.io = site.io}); });
    model.versions.insert(0);
    model = has_returned ? PlainPath() : model;
  }

  void save_managed() {
    const train::ManagerSaveOptions request{.metric = static_cast<double>(pick(1000)), .pin = pick(8) == 0};
    if (attempt([&](const Site& site) {
          TrainingRun(site, {.max_to_keep = kModelKeeps, .keep_best = 1}).save(version_, request);
        })) {
      newest_["ckpt"] = version_;
      metrics_.emplace(request.metric.value_or(0), version_);
      if (request.pin) {
        pinned_.insert(version_);
      }
      SimulatedDisk disk(state_);
      const auto has_notes_of_pin = [&](int step) {
        return train::read_keep_notes(disk, path_of("ckpt", step), disk.io()).pinned;
      };
      const std::vector<int> steps = listed_steps(disk, "ckpt");
      EXPECT_LE(steps.size(), kModelKeeps + 1 + std::ranges::count_if(steps, has_notes_of_pin));
    }
  }

  void save_with_saver() {
    const train::SaverOptions how{
        .sharded = pick(2) == 0, .max_to_keep = kModelKeeps, .write_version = 1 + static_cast<int>(pick(2))};
    const bool has_returned = attempt([&](const Site& site) {
      train::VarList variables;
      for (const auto& [name, tensor] : tensors_of_version(version_)) {
        variables.emplace_back(train::Variable(name, tensor, {.device = name == "a" ? "/cpu:0" : "/cpu:1"}));
      }
      train::SaverOptions options = how;
      options.io = site.io;
      train::Saver(variables, options)
          .save(join_path(site.folder, "m"), {.global_step = version_, .write_meta_graph = true});
    });
    if (has_returned) {
      newest_["m"] = version_;
      SimulatedDisk disk(state_);
      EXPECT_LE(listed_steps(disk, "m").size(), kModelKeeps);
    }
  }

  void change_pin() {
    SimulatedDisk disk(state_);
    const std::vector<int> steps = listed_steps(disk, "ckpt");
    if (steps.empty()) {
      return;
    }
    const int step = steps[pick(steps.size())];
    const bool pins = pinned_.erase(step) == 0;
    if (attempt([&](const Site& site) {
          train::set_pinned(*site.io.storage, path_of("ckpt", step), pins, {.io = site.io});
        }) &&
        pins) {
      pinned_.insert(step);
    }
  }

  void run_tidy() {
    attempt([](const Site& site) { tidy(site.folder, {.io = site.io, .apply = true, .older_than_minutes = 0}); });
    for (auto& [name, model] : plain_) {
      if (model.versions.contains(0)) {
        model.versions.insert(model.unfinished.begin(), model.unfinished.end());
      }
    }
  }

  static std::string path_of(const std::string& series, int step) {
    return fmt::format("/runs/first/{}-{}", series, step);
  }

  static std::vector<int> listed_steps(SimulatedDisk& disk, const std::string& series) {
    std::vector<int> steps;
    for (const StateEntry& entry : read_folder_state(disk, site_on(disk).folder).entries()) {
      if (const std::optional<std::int64_t> step = train::step_in_series(entry.path, series)) {
        steps.push_back(static_cast<int>(*step));
      }
    }
    return steps;
  }

  /// 0 if nothing, or only a part of a set of V1 shards, is there.
  static int version_at(SimulatedDisk& disk, const std::string& path) try {
    return version_in(Reader::open(path, {.io = disk.io()}));
  } catch (const NotFoundError&) {
    return 0;
  }

  void check() {
    SCOPED_TRACE(testing::Message() << "at version " << version_ << listing_of(state_.image()));
    const DiskImage image = state_.image();
    EXPECT_TRUE(std::ranges::includes(image, bystanders()));
    SimulatedDisk disk(state_);
    for (auto& [name, model] : plain_) {
      const std::string path = join_path(site_on(disk).folder, name);
      const auto is_ours = [](const StoredCheckpoint& one) { return !one.is_foreign; };
      const Inventory inventory = Inventory::around(disk, path);
      const int version =
          std::ranges::any_of(inventory.examine(inventory.at(path)), is_ours) ? version_at(disk, path) : 0;
      EXPECT_THAT(model.versions, testing::Contains(version)) << name;
      model.versions = {version};
    }
    for (const auto& [series, newest] : newest_) {
      const std::vector<int> steps = listed_steps(disk, series);
      EXPECT_THAT(steps, testing::Contains(testing::Ge(newest))) << series;
      for (const int step : steps) {
        EXPECT_EQ(version_at(disk, path_of(series, step)), step);
      }
    }
    for (const int step : pinned_) {
      EXPECT_EQ(version_at(disk, path_of("ckpt", step)), step) << "it is pinned";
    }
    // A killed save that reached the state file may have been better than any that returned.
    const auto is_as_good = [&](int step) {
      return train::read_keep_notes(disk, path_of("ckpt", step), disk.io()).metric.value_or(1e9) <=
             metrics_.begin()->first;
    };
    EXPECT_TRUE(metrics_.empty() || std::ranges::any_of(listed_steps(disk, "ckpt"), is_as_good));
  }

  std::mt19937 random_;
  DiskState state_{bystanders()};
  int version_ = 0;
  bool may_kill_ = true;
  int kills_ = 0;
  std::map<std::string, PlainPath> plain_ = {{"one", {}}, {"two", {}}, {"w.safetensors", {}}};
  /// Of the saves that returned: each series' last step, the pinned steps, and the steps by metric.
  std::map<std::string, int> newest_;
  std::set<int> pinned_;
  std::multimap<double, int> metrics_;
};

TEST(AFolder, HoldsWhatItMustThroughRandomSavesPinsRemovalsTidyingAndKills) {
  constexpr unsigned kHistories = TENSORKEEP_SANITIZED ? 3 : 30;
  constexpr int kSteps = 200;
  int kills = 0;
  for (unsigned seed = 1; seed <= kHistories && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    FolderModel model(seed);
    for (int step = 0; step < kSteps && !HasFailure(); ++step) {
      model.step();
    }
    if (!HasFailure()) {
      model.finish();
    }
    kills += model.kills();
  }
  EXPECT_GT(kills, 0);
  print_counts("{} histories of {} actions, {} of them killed", kHistories, kSteps, kills);
}

}  // namespace
}  // namespace tensorkeep::test
