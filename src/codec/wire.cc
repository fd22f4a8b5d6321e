#include "codec/wire.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <protozero/varint.hpp>

#include "core/limits.h"

namespace tensorkeep::format {
namespace {

void check_rank(std::size_t rank) {
  if (rank > limits::kRank) {
    throw UnsupportedError(fmt::format("its rank is past the limit of {}", limits::kRank));
  }
}

/// The low `size` bytes of `value`, sign-extended past eight, most significant first.
void append_big_endian(std::string& out, std::int64_t value, int size) {
  for (int byte = size - 1; byte >= 0; --byte) {
    out += static_cast<char>(value >> std::min(8 * byte, 63));
  }
}

/// An encoding whose bytes sort as the numbers do: the count of leading equal bits is the length.
void append_ordered(std::string& out, std::int64_t value) {
  const int size = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value < 0 ? ~value : value))) / 7 + 1;
  const std::size_t start = out.size();
  append_big_endian(out, value, size);
  for (int bit = 0; bit < size; ++bit) {
    out[start + bit / 8] ^= static_cast<char>(0x80U >> (bit % 8));
  }
}

}  // namespace

void append_varint(std::string& out, std::uint64_t value) { protozero::write_varint(std::back_inserter(out), value); }

std::uint64_t take_varint(std::string_view& bytes) {
  const char* position = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&position, bytes.data() + bytes.size());
    bytes.remove_prefix(position - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    throw CorruptError("a number is malformed or cut short");
  }
}

std::string_view take_bytes(std::string_view& bytes, std::uint64_t count) {
  if (count > bytes.size()) {
    throw CorruptError(fmt::format("a record claims {} bytes where only {} are left", count, bytes.size()));
  }
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

std::string encode_shape(const Shape& shape) {
  std::string bytes;
  std::string dimension;
  for (const std::int64_t size : shape) {
    dimension.clear();
    if (size != 0) {
      protozero::pbf_writer(dimension).add_int64(1, size);
    }
    protozero::pbf_writer(bytes).add_message(2, dimension);
  }
  return bytes;
}

Shape decode_shape(std::string_view bytes) {
  Shape shape;
  // An axis takes at least two bytes and usually four or five, so this is nearly always the one allocation.
  shape.reserve(std::min(bytes.size() / 4, limits::kRank));
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    if (message.tag_and_type() == bytes_field(2)) {
      check_rank(shape.size() + 1);
      std::int64_t& size = shape.emplace_back(0);
      for_each_field(get_bytes(message), [&](protozero::pbf_reader& dimension) {
        if (dimension.tag_and_type() == varint_field(1)) {
          size = dimension.get_int64();
        } else {
          dimension.skip();
        }
      });
    } else if (message.tag_and_type() != varint_field(3)) {
      message.skip();
    } else if (message.get_uint64() != 0) {
      throw CorruptError("its shape has an unknown rank");
    }
  });
  try {
    element_count(shape);
  } catch (const InvalidArgumentError& error) {
    throw CorruptError(error.what());
  }
  return shape;
}

std::string encode_slice(const Slice& slice) {
  std::string bytes;
  for (const Extent& extent : slice) {
    std::string fields;
    if (extent.start != 0) {
      protozero::pbf_writer(fields).add_int64(1, extent.start);
    }
    if (extent.length != Extent::kWholeAxis) {
      protozero::pbf_writer(fields).add_int64(2, extent.length);
    }
    protozero::pbf_writer(bytes).add_message(1, fields);
  }
  return bytes;
}

Slice decode_slice(std::string_view bytes) {
  Slice slice;
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    if (message.tag_and_type() != bytes_field(1)) {
      message.skip();
      return;
    }
    check_rank(slice.size() + 1);
    Extent& extent = slice.emplace_back();
    for_each_field(get_bytes(message), [&](protozero::pbf_reader& field) {
      switch (field.tag_and_type()) {
        case varint_field(1):
          extent.start = field.get_int64();
          break;
        case varint_field(2):
          extent.length = field.get_int64();
          break;
        default:
          field.skip();
      }
    });
  });
  return slice;
}

void check_version(std::string_view bytes) {
  constexpr std::int32_t kOurVersion = 1;
  bool barred = false;
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case varint_field(2):
        barred |= message.get_int32() > kOurVersion;
        break;
      case varint_field(3):
        barred |= message.get_int32() == kOurVersion;
        break;
      case bytes_field(3):
        for (const std::int32_t consumer : message.get_packed_int32()) {
          barred |= consumer == kOurVersion;
        }
        break;
      default:
        message.skip();
    }
  });
  if (barred) {
    throw UnsupportedError("it is in a later version of the format, which bars readers of version 1");
  }
}

std::string slice_key(std::string_view name, const Slice& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xff') {
      key += static_cast<char>(~c);
    }
  }
  key.append({'\0', '\1'});
  const int rank_bytes = (static_cast<int>(std::bit_width(slice.size())) + 7) / 8;
  key += static_cast<char>(rank_bytes);
  append_big_endian(key, static_cast<std::int64_t>(slice.size()), rank_bytes);
  for (const Extent& extent : slice) {
    append_ordered(key, extent.start);
    append_ordered(key, extent.length);
  }
  return key;
}

}  // namespace tensorkeep::format
