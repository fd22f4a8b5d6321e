#include "formats/v1/tensor_slices_encoding.h"

#include <algorithm>
#include <array>
#include <bit>

#include "codec/wire.h"
#include "core/memory.h"
#include "tensor/dtypes.h"

namespace tensorkeep::format {
namespace {

constexpr std::size_t kLongestVarint = 10;

std::uint64_t v1_varint_size(std::uint64_t value) { return (std::bit_width(value | 1U) + 6) / 7; }

/// The tag and length of a field whose payload is yet to come.
std::string v1_field_head(std::uint32_t number, std::uint64_t size) {
  std::string head;
  append_varint(head, bytes_field(number));
  append_varint(head, size);
  return head;
}

std::string v1_field(std::uint32_t number, std::string_view payload) {
  return v1_field_head(number, payload.size()).append(payload);
}

template <typename Number, typename Visit>
void visit_widened(const void* elements, std::int64_t count, const Visit& visit) {
  for (std::int64_t index = 0; index < count; ++index) {
    visit(static_cast<std::uint64_t>(load_fixed<Number>(static_cast<const char*>(elements) + index * sizeof(Number))));
  }
}

/// Calls `visit` with each element as the 64 bits that its varint holds.
template <typename Visit>
void visit_as_varints(DType dtype, const void* elements, std::int64_t count, const Visit& visit) {
  if (dtype == DType::kBool) {
    return visit_widened<std::uint8_t>(elements, count, [&](std::uint64_t value) { visit(value != 0 ? 1 : 0); });
  }
  const bool is_signed = traits_of(dtype).kind == NumberKind::kSigned;
  switch (element_size(dtype)) {
    case 1:
      return is_signed ? visit_widened<std::int8_t>(elements, count, visit)
                       : visit_widened<std::uint8_t>(elements, count, visit);
    case 2:
      return is_signed ? visit_widened<std::int16_t>(elements, count, visit)
                       : visit_widened<std::uint16_t>(elements, count, visit);
    case 4:
      return is_signed ? visit_widened<std::int32_t>(elements, count, visit)
                       : visit_widened<std::uint32_t>(elements, count, visit);
    default:
      return visit_widened<std::uint64_t>(elements, count, visit);
  }
}

void encode_v1_varints(DType dtype, const void* elements, std::int64_t count, const TableBuilder::Sink& sink) {
  std::array<char, 16384> buffer;
  std::size_t used = 0;
  visit_as_varints(dtype, elements, count, [&](std::uint64_t value) {
    if (used > buffer.size() - kLongestVarint) {
      sink({buffer.data(), used});
      used = 0;
    }
    used += protozero::add_varint_to_buffer(buffer.data() + used, value);
  });
  sink({buffer.data(), used});
}

std::span<const std::string> as_v1_strings(const void* elements, std::int64_t count) {
  return {static_cast<const std::string*>(elements), static_cast<std::size_t>(count)};
}

}  // namespace

std::string encode_v1_listing(std::span<const TensorInfo> tensors) {
  std::string listing;
  for (const TensorInfo& tensor : tensors) {
    std::string entry = v1_field(1, tensor.name) + v1_field(2, encode_shape(tensor.shape));
    append_varint(entry, varint_field(3));
    append_varint(entry, static_cast<std::uint64_t>(tensor.dtype));
    for (const Slice& slice : tensor.slices) {
      entry += v1_field(4, encode_slice(slice));
    }
    listing += v1_field(1, entry);
  }
  listing += v1_field(2, kVersionDef);
  return v1_field(1, listing);
}

std::uint64_t v1_values_size(const ValueField& field, const void* elements, std::int64_t count) {
  std::uint64_t size = 0;
  switch (field.coding) {
    case ValueField::Coding::kFixed:
      return count * element_size(field.dtype);
    case ValueField::Coding::kVarint:
      visit_as_varints(field.dtype, elements, count, [&](std::uint64_t value) { size += v1_varint_size(value); });
      return size;
    default:
      for (const std::string& text : as_v1_strings(elements, count)) {
        size += v1_varint_size(bytes_field(field.number)) + v1_varint_size(text.size()) + text.size();
      }
      return size;
  }
}

std::string encode_v1_piece_head(std::string_view name, const Slice& slice, const ValueField& field,
                                 std::uint64_t values_size) {
  const bool is_packed = field.coding != ValueField::Coding::kBytes && values_size > 0;
  const std::string values_head = is_packed ? v1_field_head(field.number, values_size) : "";
  const std::string piece_head = v1_field(1, name) + v1_field(2, encode_slice(slice)) +
                                 v1_field_head(3, values_head.size() + values_size) + values_head;
  return v1_field_head(2, piece_head.size() + values_size) + piece_head;
}

void encode_v1_values(const ValueField& field, const void* elements, std::int64_t count,
                      const TableBuilder::Sink& sink) {
  switch (field.coding) {
    case ValueField::Coding::kFixed:
      return sink({static_cast<const char*>(elements), v1_values_size(field, elements, count)});
    case ValueField::Coding::kVarint:
      return encode_v1_varints(field.dtype, elements, count, sink);
    default:
      for (const std::string& text : as_v1_strings(elements, count)) {
        sink(v1_field_head(field.number, text.size()));
        for_each_copied_run(text, sink);
      }
  }
}

}  // namespace tensorkeep::format
