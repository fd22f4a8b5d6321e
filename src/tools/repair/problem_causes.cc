#include "tools/repair/problem_causes.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

constexpr const char* kCopyAgain = "copy or download it again";
constexpr const char* kMatchTheFiles = "get the index and all data files again, from one and the same save";

Problem judge_missing_file(const std::string& path, const std::string& file_of_other_save) {
  if (!file_of_other_save.empty()) {
    return {Problem::Kind::kMixedSaves, path,
            fmt::format("it is missing, but {} is there: the index and the data are probably from different saves",
                        base_name(file_of_other_save)),
            kMatchTheFiles};
  }
  return {Problem::Kind::kMissingFile, path, "it is missing: the checkpoint was probably copied only in part",
          or_salvage("copy this shard too")};
}

/// Whether the pieces end in zeros, going by a few of them.
bool pieces_end_in_zeros(Storage& storage, const FileEvidence& evidence) {
  constexpr std::size_t kMostSampled = 16;
  constexpr std::uint64_t kSampleBytes = 256;
  const std::unique_ptr<ReadableFile> file = storage.open(evidence.path);
  const auto ends_in_zeros = [&](std::uint64_t end, std::uint64_t most) {
    const std::uint64_t size = std::min(most, kSampleBytes);
    return read_range(*file, end - size, size).find_first_not_of('\0') == std::string::npos;
  };
  const auto is_blank = [&](const format::Piece* piece) {
    return ends_in_zeros(piece->offset + piece->size, piece->size);
  };
  const std::span<const format::Piece* const> failed = evidence.failed_pieces;
  const bool last_fails = std::ranges::any_of(
      failed, [&](const format::Piece* piece) { return piece->offset + piece->size == evidence.needed; });
  return last_fails && std::ranges::all_of(failed.first(std::min(failed.size(), kMostSampled)), is_blank);
}

/// Damage is local. Another save of the same model changes nearly every value, and one of another model moves them all.
bool looks_like_another_save(const FileEvidence& evidence) {
  std::uint64_t failed_bytes = 0;
  for (const format::Piece* piece : evidence.failed_pieces) {
    failed_bytes += piece->size;
  }
  return failed_bytes > evidence.present_bytes / 2 &&
         (evidence.failed_pieces.size() > 1 || evidence.size != evidence.needed);
}

Problem judge_failed_pieces(Storage& storage, const FormatDriver& driver, const FileEvidence& evidence) {
  // Nothing in bare data ties it to its index.
  const bool is_bare = driver.has_bare_data();
  if (evidence.storage_failed) {
    return {Problem::Kind::kDamaged, evidence.path, evidence.first_failure,
            "check the permissions, the disk or the connection, and try again"};
  }
  if (!driver.checks_blocks && pieces_end_in_zeros(storage, evidence)) {
    return {Problem::Kind::kCutShort, evidence.path,
            "it has its full size but ends in zeros that fail their checksums, as after an unfinished download or a "
            "power loss",
            or_salvage(kCopyAgain)};
  }
  if (is_bare && looks_like_another_save(evidence)) {
    const std::string sizes = evidence.size == evidence.needed
                                  ? ""
                                  : fmt::format(", and it has {} bytes where the index describes {}",
                                                evidence.size.value_or(0), evidence.needed);
    return {Problem::Kind::kMixedSaves, evidence.path,
            fmt::format("most of it fails its checksums{}: the index and the data are probably from different saves",
                        sizes),
            kMatchTheFiles};
  }
  const bool is_all_of_it = is_bare && evidence.failed_pieces[0]->size == evidence.present_bytes;
  return {Problem::Kind::kDamaged, evidence.path,
          evidence.first_failure + (is_all_of_it ? ", or the index and the data are from different saves" : ""),
          or_salvage(kCopyAgain)};
}

}  // namespace

std::string cause_without_path(const Error& error, const std::string& path) {
  const std::string named = Error(path + ": ").what();
  const std::string_view message = error.what();
  const std::string_view cause = message.substr(message.starts_with(named) ? named.size() : 0);
  return std::string(cause.substr(0, cause.rfind(fmt::format("; {}", kVerifyHint))));
}

std::string data_file_of_another_count(const Inventory& inventory, const std::string& path) {
  const FolderFile wanted = parse_file_name(path);
  for (const FolderFile& file : inventory.at(wanted.save_path).files) {
    if (file.role == FileRole::kShard && file.driver == wanted.driver && file.count != wanted.count) {
      return file.path;
    }
  }
  return "";
}

std::optional<Problem> judge_foreign_file(Storage& storage, const std::string& path) {
  std::optional<ForeignFile> foreign = identify_foreign_file(storage, path);
  if (!foreign) {
    return std::nullopt;
  }
  return Problem{foreign->is_blank ? Problem::Kind::kCutShort : Problem::Kind::kForeignFile, path,
                 "it is " + foreign->what, std::move(foreign->next_step)};
}

Problem judge_unopened_file(Storage& storage, const std::string& path, const FormatDriver& driver, const Error& error) {
  if (dynamic_cast<const NotFoundError*>(&error) != nullptr && !is_file(storage, path)) {
    return judge_missing_file(path, "");
  }
  if (std::optional<Problem> foreign = judge_foreign_file(storage, path)) {
    return std::move(*foreign);
  }
  const bool is_corrupt = dynamic_cast<const CorruptError*>(&error) != nullptr;
  const auto is_cut_short = [&](const FileHead& file) {
    return (driver.has_bare_data() || driver.recognises(file)) && driver.is_cut_short(file);
  };
  if (is_corrupt && driver.is_cut_short != nullptr && is_file(storage, path) &&
      test_file(storage, path, is_cut_short)) {
    return {
        Problem::Kind::kCutShort, path,
        fmt::format("it ends after {} bytes without its table of contents: a download or copy was probably cut short",
                    storage.status(path).value_or(FileStatus()).size),
        or_salvage(kCopyAgain)};
  }
  // Where only parsing shows that a file ends too soon, its error gives this advice.
  constexpr std::string_view kAdvice = "; check that it was copied in full";
  if (const std::string cause = cause_without_path(error, path);
      driver.is_cut_short == nullptr && driver.shards == nullptr && cause.ends_with(kAdvice)) {
    return {Problem::Kind::kCutShort, path, cause.substr(0, cause.size() - kAdvice.size()), kCopyAgain};
  }
  return {Problem::Kind::kDamaged, path, cause_without_path(error, path),
          is_corrupt ? or_salvage(kCopyAgain) : "check that it can be read, and that tensorkeep is up to date"};
}

std::vector<Problem> judge_data_file(Storage& storage, const FormatDriver& driver, FileEvidence evidence) {
  std::vector<Problem> problems;
  const auto blame_for_all = [&](Problem problem) {
    problem.tensors = std::move(evidence.failed);
    problem.tensors.insert(problem.tensors.end(), evidence.beyond_the_end.begin(), evidence.beyond_the_end.end());
    return std::vector{std::move(problem)};
  };
  if (evidence.failed.empty() && evidence.beyond_the_end.empty()) {
    return problems;
  }
  if (!evidence.size) {
    return blame_for_all(judge_missing_file(evidence.path, evidence.file_of_other_save));
  }
  if (std::optional<Problem> foreign =
          *evidence.size == 0 ? std::nullopt : judge_foreign_file(storage, evidence.path)) {
    foreign->description += fmt::format(" ({} bytes, where {} are needed)", *evidence.size, evidence.needed);
    return blame_for_all(std::move(*foreign));
  }
  if (!evidence.failed.empty()) {
    Problem problem = judge_failed_pieces(storage, driver, evidence);
    if (problem.kind == Problem::Kind::kMixedSaves) {
      return blame_for_all(std::move(problem));
    }
    problem.tensors = std::move(evidence.failed);
    problems.push_back(std::move(problem));
  }
  if (!evidence.beyond_the_end.empty()) {
    problems.push_back({Problem::Kind::kCutShort, evidence.path,
                        fmt::format("it has {} bytes, but {} are needed: a download or copy was probably cut short",
                                    *evidence.size, evidence.needed),
                        or_salvage(kCopyAgain), std::move(evidence.beyond_the_end)});
  }
  return problems;
}

}  // namespace tensorkeep
