#include "formats/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "storage/files.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

extern const FormatDriver kV2Driver;
extern const FormatDriver kSafetensorsDriver;
extern const FormatDriver kV1Driver;
extern const FormatDriver kNpzDriver;
extern const FormatDriver kNpyDriver;
extern const FormatDriver kHdf5Driver;
extern const FormatDriver kKerasDriver;
extern const FormatDriver kPyTorchDriver;
extern const FormatDriver kTfLiteDriver;
extern const FormatDriver kGraphDefDriver;
extern const FormatDriver kArchiveDriver;

namespace {

/// Several formats are zip archives, so the one for any archive comes last.
constexpr std::array kDrivers = {&kV2Driver,     &kSafetensorsDriver, &kV1Driver,     &kNpzDriver,
                                 &kNpyDriver,    &kHdf5Driver,        &kKerasDriver,  &kPyTorchDriver,
                                 &kTfLiteDriver, &kGraphDefDriver,    &kArchiveDriver};

template <typename Predicate>
const FormatDriver* first_driver(const Predicate& fits) {
  const auto* found = std::ranges::find_if(kDrivers, [&](const FormatDriver* driver) { return fits(*driver); });
  return found == kDrivers.end() ? nullptr : *found;
}

}  // namespace

std::span<const FormatDriver* const> all_drivers() { return kDrivers; }

Form form_of(const FormatDriver& driver, bool is_one_file) {
  return is_one_file                           ? Form::kFile
         : driver.has_bare_data()              ? Form::kIndexWithBareData
         : driver.shards->index_suffix.empty() ? Form::kShardsAlone
                                               : Form::kIndexWithShards;
}

std::vector<std::pair<Form, const FormatDriver*>> answering_order() {
  std::vector<std::pair<Form, const FormatDriver*>> order = {{Form::kFile, nullptr}};
  for (const FormatDriver* driver : kDrivers) {
    if (driver->shards != nullptr) {
      order.emplace_back(form_of(*driver, false), driver);
    }
  }
  std::ranges::stable_sort(order, {}, [](const auto& one) { return one.first; });
  return order;
}

const FormatDriver& driver_of(Format format) {
  if (const FormatDriver* found = first_driver([&](const FormatDriver& driver) { return driver.format == format; })) {
    return *found;
  }
  throw InvalidArgumentError(fmt::format("there is no format with the number {}", static_cast<int>(format)));
}

std::string_view format_name(Format format) {
  const FormatDriver* found = first_driver([&](const FormatDriver& driver) { return driver.format == format; });
  return found == nullptr ? "unknown" : found->name;
}

Format parse_format(std::string_view name) {
  std::vector<std::string_view> names;
  for (const FormatDriver* driver : kDrivers) {
    if (driver->writer != nullptr) {
      if (driver->name == name) {
        return driver->format;
      }
      names.push_back(driver->name);
    }
  }
  throw InvalidArgumentError(
      fmt::format("{} is not a format that can be written; use one of {}", quote(name), fmt::join(names, ", ")));
}

const FormatWriter& writer_of(Format format) {
  const FormatDriver& driver = driver_of(format);
  if (driver.writer == nullptr) {
    throw UnsupportedError(fmt::format("{} can be read but not written", driver.name));
  }
  return *driver.writer;
}

bool test_file(Storage& storage, const std::string& path, const std::function<bool(const FileHead&)>& question) {
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  std::string head(std::min(file->status().size, FileHead::kBytes), '\0');
  head.resize(head.empty() ? 0 : file->read(0, head));
  return question({path, *file, head});
}

const FormatDriver* recognise(const FileHead& file) {
  if (is_part_of_foreign_checkpoint(file.path)) {
    return nullptr;
  }
  return first_driver(
      [&](const FormatDriver& driver) { return driver.recognises != nullptr && driver.recognises(file); });
}

const FormatDriver* driver_by_extension(std::string_view path) {
  return first_driver([&](const FormatDriver& driver) {
    const std::string_view index = driver.shards != nullptr ? driver.shards->index_suffix : "";
    return !driver.extension.empty() &&
           (path.ends_with(driver.extension) || path.ends_with(std::string(driver.extension).append(index)));
  });
}

}  // namespace tensorkeep
