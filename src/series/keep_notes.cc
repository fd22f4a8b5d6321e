#include "series/keep_notes.h"

#include <fmt/core.h>

#include <charconv>

#include "core/crc32c.h"
#include "core/errors.h"
#include "formats/file_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep::train {
namespace {

constexpr std::string_view kMetricLine = "metric ";
constexpr std::string_view kPinnedLine = "pinned\n";
constexpr std::uint64_t kMostKeepNotesBytes = 256;

std::string print_keep_notes(const KeepNotes& notes) {
  const std::string text = fmt::format("{}{}", notes.metric ? fmt::format("{}{}\n", kMetricLine, *notes.metric) : "",
                                       notes.pinned ? kPinnedLine : "");
  return fmt::format("{}crc32c {:08x}\n", text, crc32c(text));
}

/// Nothing unless `text` is exactly what print_keep_notes gives, but for its line ends.
std::optional<KeepNotes> parse_keep_notes(std::string text) {
  std::erase(text, '\r');
  KeepNotes notes{.pinned = text.find(kPinnedLine) != std::string::npos};
  if (text.starts_with(kMetricLine)) {
    std::from_chars(text.data() + kMetricLine.size(), text.data() + text.size(), notes.metric.emplace());
  }
  return print_keep_notes(notes) == text ? std::optional(notes) : std::nullopt;
}

}  // namespace

KeepNotes read_keep_notes(Storage& storage, const std::string& checkpoint, const IoOptions& io) {
  const std::string path = checkpoint + std::string(kKeepNotesSuffix);
  const std::optional<FileStatus> status = storage.status(path);
  if (!status) {
    return {};
  }
  if (status->size <= kMostKeepNotesBytes) {
    if (const std::optional<KeepNotes> notes = parse_keep_notes(read_file(storage, path, kMostKeepNotesBytes))) {
      return *notes;
    }
  }
  warn(io, fmt::format("{} is damaged, so {} counts as pinned until it is unpinned", path, checkpoint));
  return {.pinned = true};
}

void refuse_to_overwrite_pin(Storage& storage, const std::string& checkpoint, const IoOptions& io) {
  if (read_keep_notes(storage, checkpoint, io).pinned && is_file(storage, index_path(checkpoint))) {
    throw InvalidArgumentError(fmt::format("{} is pinned, so it cannot be overwritten; unpin it first", checkpoint));
  }
}

void write_keep_notes(Storage& storage, const std::string& checkpoint, const KeepNotes& notes, bool durable) {
  const std::string path = checkpoint + std::string(kKeepNotesSuffix);
  if (notes.empty()) {
    storage.remove(path);
  } else {
    publish_file(storage, path, print_keep_notes(notes), durable);
  }
}

}  // namespace tensorkeep::train
