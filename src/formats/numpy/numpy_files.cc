#include "formats/numpy/numpy_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/wire.h"
#include "core/integers.h"
#include "core/text.h"
#include "formats/common/array_source.h"
#include "formats/common/numpy_layout.h"
#include "formats/pickle/pickled_arrays.h"
#include "storage/files.h"

namespace tensorkeep::numpy {
namespace {

/// The header is the text of a Python dict with three entries.
class Header {
 public:
  explicit Header(const ReadableFile& file) {
    // Most headers have just this size. Reading no further leaves nothing to fetch again for a zip member's checksum.
    constexpr std::uint64_t kUsualBytes = 128;
    constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 20U;
    constexpr std::uint64_t kLeastBytes = 12;
    text_ = read_range(file, 0, std::clamp(file.status().size, kLeastBytes, kUsualBytes));
    const unsigned version = static_cast<unsigned char>(text_[kMagic.size()]);
    if (!text_.starts_with(kMagic) || version == 0) {
      throw CorruptError("it does not begin as a NumPy array does");
    }
    const char* length = &text_[kMagic.size() + 2];
    const std::uint64_t start = version == 1 ? 10 : 12;
    const std::uint64_t end =
        start + (version == 1 ? format::load_fixed<std::uint16_t>(length) : format::load_fixed<std::uint32_t>(length));
    if (version > 3 || end > kMostBytes) {
      throw UnsupportedError(
          fmt::format("its header is of version {} and has {} bytes, and tensorkeep reads versions 1 to 3 up to {}",
                      version, end, size_text(kMostBytes)));
    }
    if (end > text_.size()) {
      text_ += read_range(file, text_.size(), end - text_.size());
    }
    text_ = text_.substr(start, end - start);
    data_offset_ = end;
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  std::uint64_t data_offset() const { return data_offset_; }

  bool is_column_major() const {
    const std::string_view value = after("fortran_order");
    require(value.starts_with("True") || value.starts_with("False"));
    return value.starts_with("True");
  }

  /// Nothing for a list of fields.
  std::optional<std::string_view> type() const {
    const std::string_view value = after("descr");
    return value.starts_with('\'') ? std::optional(value.substr(1, value.find('\'', 1) - 1)) : std::nullopt;
  }

  Shape shape() const {
    const std::string_view value = after("shape");
    require(value.starts_with('(') && value.find(')') != std::string_view::npos);
    std::vector<std::string_view> sizes = split_at(value.substr(1, value.find(')') - 1), ',');
    sizes.resize(sizes.size() - (sizes.back().empty() ? 1 : 0));
    Shape shape;
    for (std::string_view size : sizes) {
      size.remove_suffix(size.ends_with('L') ? 1 : 0);  // A long of Python 2.
      const std::optional<std::int64_t> number = parse_integer<std::int64_t>(size);
      require(number.has_value());
      shape.push_back(*number);
    }
    return shape;
  }

 private:
  static void require(bool holds) {
    if (!holds) {
      throw CorruptError("its NumPy header is malformed, so the file is damaged");
    }
  }

  std::string_view after(std::string_view key) const {
    const std::string start = fmt::format("'{}':", key);
    require(text_.rfind(start) != std::string::npos);
    return std::string_view(text_).substr(text_.rfind(start) + start.size());
  }

  std::string text_;
  std::uint64_t data_offset_;
};

/// An array of Python objects is a pickle. The arrays in it are listed below `name`, which may be empty.
ParsedFile parse_objects(const ReadableFile& file, std::uint64_t offset, std::uint32_t member,
                         const std::string& name) {
  HeaderReader reader(file);
  ByteCursor cursor(reader, offset);
  ParsedFile parsed = pickle::find_arrays(pickle::Pickle(cursor), member, name, nullptr);
  parsed.annotations = {};
  if (parsed.arrays.empty()) {
    parsed.warnings = {fmt::format("{} is skipped, since it holds Python objects and no arrays",
                                   name.empty() ? "its array" : quote(name))};
  }
  return parsed;
}

/// Throws if not even the shape can be told.
ParsedFile parse_array(const MemberStorage& members, std::uint32_t member, const std::string& name) {
  const std::shared_ptr<const ReadableFile> file = members.open_member(member);
  const Header header(*file);
  const std::optional<std::string_view> type = header.type();
  if (type == "|O" || type == "|O8" || type == "|O4") {
    members.check(member);
    return parse_objects(*file, header.data_offset(), member, name);
  }
  StoredArray array{{name.empty() ? "arr_0" : name, DType{}, header.shape()}, {member}};
  array.defect = format::defect_of([&] {
    if (!type) {
      throw UnsupportedError("its elements are records with named fields, which no dtype stands for");
    }
    place_numpy_array(array, parse_numpy_type(*type), header.is_column_major(), header.data_offset());
  });
  ParsedFile parsed;
  const std::uint64_t end = header.data_offset() + array.piece.size;
  if (!array.defect && end < file->status().size) {
    parsed.warnings.push_back(
        fmt::format("{} bytes follow {}, and are not read; numpy.save may have been called again on the open file",
                    file->status().size - end, name.empty() ? "its array" : quote(name)));
  }
  // An array without elements is never read, so this is the time to check that it really has none.
  if (array.piece.size == 0 && !array.defect) {
    members.check(member);
  }
  parsed.arrays.push_back(std::move(array));
  return parsed;
}

}  // namespace

ParsedFile parse_npy(MemberStorage& members, const std::string& path) {
  return parse_array(members, members.add_file(path), "");
}

ParsedFile parse_npz(MemberStorage& members, const std::string& path) {
  ParsedFile whole;
  std::vector<std::string> others;
  // Of two members with one name NumPy reads the later, so that one keeps the name.
  MemberStorage::Added added = members.add_zip(path);
  std::ranges::reverse(added);
  for (const std::uint32_t member : added) {
    const std::string& stored_name = members.member(member).name;
    if (!stored_name.ends_with(kExtension)) {
      others.push_back(quote(stored_name));
      continue;
    }
    const std::string name = stored_name.substr(0, stored_name.size() - kExtension.size());
    try {
      append_parsed(whole, parse_array(members, member, name));
    } catch (const IoError&) {
      throw;
    } catch (const Error&) {
      whole.arrays.push_back({.info = {name, DType{}}, .piece = {member}, .defect = std::current_exception()});
    }
  }
  if (!others.empty()) {
    whole.warnings.push_back(listed_briefly("these members are no arrays, and are skipped:", others));
  }
  return whole;
}

}  // namespace tensorkeep::numpy
