#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/driver.h"

/// The table of formats. Code outside formats/ asks a driver instead of branching on a Format.
namespace tensorkeep {

/// In the order in which they are asked about a name or a file.
std::span<const FormatDriver* const> all_drivers();

/// The forms in which a checkpoint can lie at a path `P`, in the order in which they answer to it.
enum class Form {
  /// Such as `P.index`.
  kIndexWithBareData,
  /// `P` itself, in any format.
  kFile,
  /// Such as `P.index.json`.
  kIndexWithShards,
  /// Such as `P-00000-of-00002`.
  kShardsAlone,
};

Form form_of(const FormatDriver& driver, bool is_one_file);

/// Each form with each driver that has it, in the order in which they answer to a path, for readers and writers alike.
/// Form::kFile comes once, with no driver, since there the contents decide.
std::vector<std::pair<Form, const FormatDriver*>> answering_order();

const FormatDriver& driver_of(Format format);

/// The inverse of format_name, for the formats that can be written. Throws InvalidArgumentError for any other word.
Format parse_format(std::string_view name);

/// Throws UnsupportedError for a format that is only read.
const FormatWriter& writer_of(Format format);

/// Opens `path` and asks `question` about its start.
bool test_file(Storage& storage, const std::string& path, const std::function<bool(const FileHead&)>& question);

/// The format of which `file` is a checkpoint by itself, or the index of one under a name of its own. Null if the
/// contents show none.
const FormatDriver* recognise(const FileHead& file);

/// The format whose extension `path` has, or null.
const FormatDriver* driver_by_extension(std::string_view path);

}  // namespace tensorkeep
