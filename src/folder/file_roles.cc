#include "folder/file_roles.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "formats/table.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kLockSuffix = ".tk-lock";
constexpr std::string_view kMarkerSuffix = ".tk-unlisted";
constexpr std::string_view kNotesSuffix = ".tk-keep";
constexpr std::string_view kPartsSuffix = "_temp";
constexpr std::string_view kDecimalDigits = "0123456789";
constexpr std::string_view kHexadecimalDigits = "0123456789abcdef";
constexpr std::size_t kUuidDigits = 32;

/// Takes `suffix` off `text`, if it is there.
bool strip(std::string_view& text, std::string_view suffix) {
  const bool is_there = text.ends_with(suffix);
  text.remove_suffix(is_there ? suffix.size() : 0);
  return is_there;
}

/// Takes `lead` and a run of `digits` off `text`, if they are there. A `length` of 0 allows any.
bool strip_numbered(std::string_view& text, std::string_view lead, std::string_view digits, std::size_t length) {
  std::string_view rest = text.substr(0, text.find_last_not_of(digits) + 1);
  const std::size_t found = text.size() - rest.size();
  const bool is_there = found != 0 && (length == 0 || found == length) && strip(rest, lead);
  text = is_there ? rest : text;
  return is_there;
}

/// The path before the marker's suffix, if `path` is a marker's.
std::optional<std::string> marked_path(std::string_view path) {
  const std::size_t at = path.find(kMarkerSuffix, path.rfind('/') + 1);
  const std::string_view tail = at == std::string_view::npos ? "?" : path.substr(at + kMarkerSuffix.size());
  return tail.empty() || tail.starts_with('.') ? std::optional(std::string(path.substr(0, at))) : std::nullopt;
}

FolderFile unpublished(std::string path, FileRole role, std::string target) {
  FolderFile file = parse_file_name(target);
  return {std::move(path), role, std::move(file.save_path), file.driver, file.count, std::move(target)};
}

/// Takes the run of digits at the front of `text`, and returns it without its leading zeros.
std::string_view take_digits(std::string_view& text) {
  const std::string_view run = text.substr(0, text.find_first_not_of(kDecimalDigits));
  text.remove_prefix(run.size());
  return run.substr(std::min(run.find_first_not_of('0'), run.size()));
}

}  // namespace

FolderFile parse_file_name(const std::string& path) {
  std::string_view rest = path;
  if (const std::string_view target = pending_target(rest); !target.empty()) {
    return unpublished(path, FileRole::kPending, std::string(target));
  }
  if (strip_numbered(rest, ".tempstate", kDecimalDigits, 0) ||
      strip_numbered(rest, ".tmp", kHexadecimalDigits, kUuidDigits)) {
    return unpublished(path, FileRole::kTemporary, std::string(rest));
  }
  const bool is_lock = strip(rest, kLockSuffix);
  if (std::optional<std::string> marked = marked_path(rest)) {
    return {path, is_lock ? FileRole::kMarkerLock : FileRole::kMarker, std::move(*marked)};
  }
  if (is_lock) {
    return {path, FileRole::kLock, std::string(rest)};
  }
  if (strip(rest, kNotesSuffix)) {
    return {path, FileRole::kNotes, save_path_of(rest)};
  }
  for (const FormatDriver* driver : all_drivers()) {
    if (driver->shards == nullptr) {
      continue;
    }
    if (!driver->shards->index_suffix.empty() && strip(rest, driver->shards->index_suffix)) {
      return {path, FileRole::kIndex, std::string(rest), driver};
    }
    if (std::optional<ShardName> shard = driver->shards->parse_shard(rest)) {
      return {path, FileRole::kShard, std::move(shard->prefix), driver, shard->count};
    }
  }
  return {path, FileRole::kPlain, path};
}

std::string lock_path(std::string_view path) { return std::string(path).append(kLockSuffix); }

std::string notes_path(std::string_view save_path) { return std::string(save_path).append(kNotesSuffix); }

std::string marker_path(std::string_view save_path, std::string_view state_file) {
  const std::string path = std::string(save_path).append(kMarkerSuffix);
  return state_file == kUsualStateFile ? path : fmt::format("{}.{}", path, state_file);
}

std::string index_path_of(const FormatDriver& driver, std::string_view save_path) {
  const bool has_index = driver.shards != nullptr && !driver.shards->index_suffix.empty();
  return has_index ? std::string(save_path).append(driver.shards->index_suffix) : "";
}

std::string save_path_of(std::string_view path) {
  for (const FormatDriver* driver : all_drivers()) {
    if (driver->shards != nullptr && driver->shards->parse_location != nullptr) {
      if (std::optional<ShardName> name = driver->shards->parse_location(path)) {
        return std::move(name->prefix);
      }
    }
  }
  return std::string(path);
}

std::string parts_folder_path(std::string_view save_path, bool is_unique) {
  std::string path = std::string(save_path).append(kPartsSuffix);
  if (is_unique) {
    std::random_device random;
    path += fmt::format("_{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  }
  return path;
}

std::string save_path_of_parts(std::string_view folder) {
  strip_numbered(folder, "_", kHexadecimalDigits, kUuidDigits);
  return strip(folder, kPartsSuffix) ? std::string(folder) : "";
}

std::optional<ShardName> parse_part_file(std::string_view file) {
  // A part is a checkpoint whose prefix is named like a V1 shard.
  const FolderFile own = parse_file_name(std::string(file));
  std::optional<ShardName> part = driver_of(Format::kV1).shards->parse_shard(own.save_path);
  if (!part || base_name(part->prefix) != "part") {
    return std::nullopt;
  }
  part->prefix = own.save_path;
  return part;
}

bool comes_before(std::string_view a, std::string_view b) {
  const auto starts_with_digit = [](std::string_view text) {
    return kDecimalDigits.find(text[0]) != std::string::npos;
  };
  for (std::string_view x = a, y = b; !x.empty() && !y.empty();) {
    if (!starts_with_digit(x) || !starts_with_digit(y)) {
      if (x[0] != y[0]) {
        return static_cast<unsigned char>(x[0]) < static_cast<unsigned char>(y[0]);
      }
      x.remove_prefix(1);
      y.remove_prefix(1);
      continue;
    }
    // The first dash parts the step from the name, and a second one is its sign.
    const bool are_negative = a.substr(0, a.size() - x.size()).ends_with("--");
    const std::string_view first = take_digits(x);
    const std::string_view second = take_digits(y);
    if (first != second) {
      return (std::pair(first.size(), first) < std::pair(second.size(), second)) != are_negative;
    }
  }
  return std::pair(a.size(), a) < std::pair(b.size(), b);
}

}  // namespace tensorkeep
