#include "folder/obsolete_files.h"

#include <gmock/gmock.h>

#include "formats/table.h"

namespace tensorkeep::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

LooseFile loose(const std::string& path, ShardOrigin origin = ShardOrigin::kThisPath, double modified = 1e6) {
  return {parse_file_name(path), {.modified = modified}, origin};
}

StoredCheckpoint whole_bundle() { return {{Format::kV2, "m"}, "m.index", {"m.data-00000-of-00001"}}; }

std::vector<std::string> removals(const PathSurvey& survey, const Evidence& evidence) {
  std::vector<std::string> paths;
  for (const Verdict& verdict : judge_files(survey, evidence)) {
    if (verdict.is_obsolete) {
      paths.push_back(verdict.path);
    }
  }
  return paths;
}

TEST(JudgeFiles, ANameAloneCondemnsNothing) {
  const PathSurvey survey{"m",
                          {whole_bundle()},
                          {loose("m.data-00000-of-00002"), loose("m.index.tempstate1"), loose("m.tk-unlisted"),
                           loose("m.index.tk-tmp-0123456789abcdef"), loose("m.tk-keep"), loose("m-00000-of-00002")}};
  EXPECT_THAT(removals(survey, {}), IsEmpty());
}

TEST(JudgeFiles, NoEvidenceCondemnsAnotherProgramsFile) {
  StoredCheckpoint foreign{{Format::kV1, "m"}, "m"};
  foreign.is_foreign = true;
  const PathSurvey survey{
      "m", {foreign}, {loose("m-00000-of-00002", ShardOrigin::kForeign), loose("m.tempstate1", ShardOrigin::kForeign)}};
  EXPECT_THAT(removals(survey, {.holds_lock = true,
                                .dead_holder = 0,
                                .is_marked = true,
                                .has_rested = true,
                                .is_superseded = true,
                                .unwanted = {"m"}}),
              IsEmpty());
}

TEST(JudgeFiles, ADeadLockSpeaksOnlyForWhatWasWrittenSinceItWasTaken) {
  const PathSurvey survey{"m",
                          {},
                          {loose("m.data-00000-of-00001", ShardOrigin::kThisPath, 1000),
                           loose("m.data-00000-of-00002", ShardOrigin::kThisPath, 9001)}};
  EXPECT_THAT(removals(survey, {.dead_holder = 9000}), ElementsAre("m.data-00000-of-00002"));
}

TEST(JudgeFiles, DataBesideABrokenCheckpointAndFilesThatAreNeededStay) {
  PathSurvey survey{"m", {whole_bundle()}, {loose("m.data-00000-of-00002"), loose("m.index.tempstate1")}};
  Evidence evidence{.dead_holder = 0, .has_rested = true};
  EXPECT_THAT(removals(survey, evidence), ElementsAre("m.data-00000-of-00002", "m.index.tempstate1"));
  evidence.needed = {"m.index.tempstate1"};
  survey.checkpoints[0].defect = "its data is missing";
  EXPECT_THAT(removals(survey, evidence), IsEmpty());
}

TEST(JudgeFiles, HiddenCheckpointsGoFirstThenTheDataAndLastWhatDescribesIt) {
  const PathSurvey survey{"m",
                          {whole_bundle(), {{Format::kV1, "m"}, "m"}},
                          {loose("m.tk-keep"), loose("m.tk-unlisted"), {{"m.meta", FileRole::kGraph}, {}}}};
  EXPECT_THAT(removals(survey, {.unwanted = {"m", "m.index"}, .voids_markers = true}),
              ElementsAre("m", "m.index", "m.data-00000-of-00001", "m.meta", "m.tk-keep", "m.tk-unlisted"));
  EXPECT_THAT(removals(survey, {.unwanted = {"m"}}), ElementsAre("m"));
}

TEST(FileNames, LeadToTheirSavePath) {
  const std::vector<std::tuple<std::string, FileRole, std::string>> cases = {
      {"r/m", FileRole::kPlain, "r/m"},
      {"r/.index", FileRole::kIndex, "r/"},
      {"m.data-00001-of-00002", FileRole::kShard, "m"},
      {"m-00001-of-00002", FileRole::kShard, "m"},
      {"m-00001-of-00002.tk3.safetensors", FileRole::kShard, "m.safetensors"},
      {"fold-1-of-5.safetensors", FileRole::kPlain, "fold-1-of-5.safetensors"},
      {"m.safetensors.index.json", FileRole::kIndex, "m.safetensors"},
      {"m.tk-unlisted.best.tk-lock", FileRole::kMarkerLock, "m"},
      {R"(m-?????-of-00002.tk-keep)", FileRole::kNotes, "m"},
      {"m.tk-keep.tk-tmp-0123456789abcdef", FileRole::kPending, "m"},
      {"m.index.tempstate12", FileRole::kTemporary, "m"},
      {"a.tk-unlisted/m.tmp", FileRole::kPlain, "a.tk-unlisted/m.tmp"}};
  for (const auto& [name, role, save_path] : cases) {
    EXPECT_EQ(parse_file_name(name).role, role) << name;
    EXPECT_EQ(parse_file_name(name).save_path, save_path) << name;
  }
}

TEST(FileNames, SortByTheValueOfTheirSteps) {
  const std::vector<std::string> sorted = {
      "m--10", "m--9", "m-0", "m-9", "m-010", "m-11", "m-0100", "m-99999999999999999999", "n"};
  for (std::size_t first = 0; first < sorted.size(); ++first) {
    for (std::size_t second = 0; second < sorted.size(); ++second) {
      EXPECT_EQ(comes_before(sorted[first], sorted[second]), first < second) << sorted[first] << " " << sorted[second];
    }
  }
}

TEST(FormatTable, HasOneDriverForEachNameAndFormat) {
  for (const FormatDriver* driver : all_drivers()) {
    EXPECT_EQ(&driver_of(driver->format), driver);
    EXPECT_EQ(std::ranges::count(all_drivers(), driver->name, &FormatDriver::name), 1);
    EXPECT_TRUE(driver->recognises != nullptr || driver->shards != nullptr) << driver->name;
  }
}

}  // namespace
}  // namespace tensorkeep::test
