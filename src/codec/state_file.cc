#include "codec/state_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codec/text_proto.h"
#include "core/crc32c.h"
#include "core/static_regex.h"

namespace tensorkeep::format {
namespace {

constexpr std::string_view kNewestField = "model_checkpoint_path";
constexpr std::string_view kPathsField = "all_model_checkpoint_paths";
constexpr std::string_view kTimesField = "all_model_checkpoint_timestamps";
constexpr std::string_view kPreservedField = "last_preserved_timestamp";

/// It comes last because scripts take the newest checkpoint from the first line.
constexpr std::string_view kChecksumPrefix = "# tensorkeep checksum (delete this line if you edit the file): ";
constexpr std::size_t kChecksumDigits = 8;

std::string print_state_fields(const train::CheckpointState& state) {
  std::string text = fmt::format("{}: {}\n", kNewestField, text_proto_string(state.model_checkpoint_path));
  for (const std::string& path : state.all_model_checkpoint_paths) {
    text += fmt::format("{}: {}\n", kPathsField, text_proto_string(path));
  }
  for (const double time : state.all_model_checkpoint_timestamps) {
    text += fmt::format("{}: {}\n", kTimesField, time);
  }
  if (state.last_preserved_timestamp != 0) {
    text += fmt::format("{}: {}\n", kPreservedField, state.last_preserved_timestamp);
  }
  return text;
}

std::string checksum_digits(std::string_view fields) { return fmt::format("{:08x}", crc32c(fields)); }

train::CheckpointState parse_state_fields(std::string_view text) {
  train::CheckpointState state;
  TextProtoReader reader(text);
  for (std::string_view field; !(field = reader.next_field()).empty();) {
    if (field == kNewestField) {
      state.model_checkpoint_path = reader.read_string();
    } else if (field == kPathsField) {
      reader.for_each_value([&] { state.all_model_checkpoint_paths.push_back(reader.read_string()); });
    } else if (field == kTimesField) {
      reader.for_each_value([&] { state.all_model_checkpoint_timestamps.push_back(reader.read_number()); });
    } else if (field == kPreservedField) {
      state.last_preserved_timestamp = reader.read_number();
    } else {
      reader.skip_value();
    }
  }
  return state;
}

/// People type Windows paths with single backslashes, which the format takes for escapes.
train::CheckpointState parse_state_as_meant(std::string_view text) {
  static constinit StaticRegex windows_path(R"(["'](?:[A-Za-z]:|\.\.?)\\[^\\])", RE2::Latin1);
  if (text.find('\\') == std::string_view::npos || text.find(R"(\\)") != std::string_view::npos) {
    return parse_state_fields(text);
  }
  std::string doubled(text);
  try {
    // A checksummed file is ours, so its escapes are real.
    if (text.find(kChecksumPrefix) != std::string_view::npos || !RE2::PartialMatch(doubled, *windows_path)) {
      return parse_state_fields(text);
    }
  } catch (const CorruptError&) {
    // If the backslashes are not to blame, this fails again below.
  }
  RE2::GlobalReplace(&doubled, RE2(R"(\\)", RE2::Latin1), R"(\\\\)");
  return parse_state_fields(doubled);
}

ChecksumLine check_checksum_line(std::string_view text, const train::CheckpointState& state) {
  const std::size_t line = text.rfind(kChecksumPrefix);
  const std::string_view digits =
      line == std::string_view::npos ? "" : text.substr(line + kChecksumPrefix.size(), kChecksumDigits);
  if (digits.size() != kChecksumDigits) {
    return ChecksumLine::kAbsent;
  }
  return digits == checksum_digits(print_state_fields(state)) ? ChecksumLine::kIntact : ChecksumLine::kBroken;
}

/// Times that cannot be paired with paths are worse than none, for which file times stand in.
void drop_unusable_times(train::CheckpointState& state) {
  std::vector<double>& times = state.all_model_checkpoint_timestamps;
  if (times.size() != state.all_model_checkpoint_paths.size() ||
      !std::ranges::all_of(times, [](double time) { return std::isfinite(time); })) {
    times.clear();
  }
  if (!std::isfinite(state.last_preserved_timestamp)) {
    state.last_preserved_timestamp = 0;
  }
}

}  // namespace

StateFile parse_state_file(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    throw CorruptError("it holds NUL bytes, so it is damaged or was saved as UTF-16; a state file is UTF-8 text");
  }
  StateFile file{parse_state_as_meant(text)};
  if (file.state.model_checkpoint_path.empty()) {
    throw CorruptError(text.empty() ? "it is empty" : fmt::format("it has no {}", kNewestField));
  }
  const auto has_nul = [](const std::string& path) { return path.find('\0') != std::string::npos; };
  if (has_nul(file.state.model_checkpoint_path) ||
      std::ranges::any_of(file.state.all_model_checkpoint_paths, has_nul)) {
    throw CorruptError("a path in it holds a NUL character");
  }
  file.checksum = check_checksum_line(text, file.state);
  drop_unusable_times(file.state);
  return file;
}

bool resembles_state_file(std::string_view head) {
  std::string text(head);
  std::erase(text, '\0');
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf\xfe\xff"));
  // Damage to one half of the first field's name leaves the other.
  const std::string_view first_half = kNewestField.substr(0, kNewestField.size() / 2);
  const std::string_view second_half = kNewestField.substr(first_half.size());
  const auto starts_a_line = [&](std::string_view field) { return text.find('\n' + std::string(field)) != text.npos; };
  return kNewestField.starts_with(text) || text.starts_with(first_half) || text.starts_with(kPathsField) ||
         text.find(second_half) == first_half.size() || starts_a_line(kNewestField) || starts_a_line(kPathsField);
}

std::string print_state_file(const train::CheckpointState& state) {
  const std::string fields = print_state_fields(state);
  return fmt::format("{}{}{}\n", fields, kChecksumPrefix, checksum_digits(fields));
}

}  // namespace tensorkeep::format
