#include "formats/graph/tensor_proto.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "codec/wire.h"
#include "formats/graph/proto_fields.h"
#include "tensor/dtypes.h"

namespace tensorkeep::graph {
namespace {

constexpr std::uint64_t kDTypeField = 1;
constexpr std::uint64_t kShapeField = 2;
constexpr std::uint64_t kContentField = 4;

/// The field in which a TensorProto lists the values of one dtype, where it does not give their bytes.
struct ListField {
  enum class Coding { kFixed, kVarint, kString };

  std::uint64_t number;
  Coding coding;
};

ListField list_field_of(DType dtype) {
  using Coding = ListField::Coding;
  switch (dtype) {
    case DType::kFloat32:
      return {5, Coding::kFixed};
    case DType::kFloat64:
      return {6, Coding::kFixed};
    case DType::kString:
      return {8, Coding::kString};
    case DType::kComplex64:
      return {9, Coding::kFixed};
    case DType::kInt64:
      return {10, Coding::kVarint};
    case DType::kBool:
      return {11, Coding::kVarint};
    case DType::kComplex128:
      return {12, Coding::kFixed};
    case DType::kFloat16:
    case DType::kBFloat16:
      return {13, Coding::kVarint};
    case DType::kUInt32:
      return {16, Coding::kVarint};
    case DType::kUInt64:
      return {17, Coding::kVarint};
    case DType::kVariant:
      throw UnsupportedError("it is a variant, whose values a graph stores in a form of its own");
    default:
      return traits_of(dtype).kind == NumberKind::kFloat ? ListField{18, Coding::kFixed}
                                                         : ListField{7, Coding::kVarint};
  }
}

/// Collects a run of the elements that a TensorProto lists. If the list is short its last value repeats, and if it is
/// empty all are zero.
class ListedValues {
 public:
  ListedValues(DType dtype, std::int64_t first, std::int64_t count, void* out)
      : dtype_(dtype),
        size_(element_size(dtype)),
        first_(first),
        end_(first + count),
        out_(out),
        last_(holds_strings(dtype) ? 0 : size_, '\0') {}

  void collect(ByteCursor message) {
    const ListField list = list_field_of(dtype_);
    while (message.left() > 0 && next_ < end_) {
      ProtoField field = take_field(message);
      if (field.number == list.number && list.coding == ListField::Coding::kString) {
        add(field.value.take_bytes(field.value.left()));
      }
      // Packed or not, the encoding of each number is the same.
      while (field.number == list.number && field.value.left() > 0 && next_ < end_) {
        list.coding == ListField::Coding::kVarint ? add_integer(take_varint(field.value)) : add_bytes(field.value);
      }
    }
    if (!partial_.empty()) {
      throw CorruptError("its list of values ends within a value, so the file is damaged");
    }
    for (next_ = std::max(next_, first_); next_ < end_;) {
      put_last();
    }
  }

 private:
  void add_integer(std::uint64_t value) {
    const std::string_view name = dtype_name(dtype_);
    const std::uint64_t bits = name.ends_with("int4") ? value & 15U : name.ends_with("int2") ? value & 3U : value;
    add(std::string(reinterpret_cast<const char*>(&bits), size_));
  }

  /// The two halves of a complex number may be fields of their own.
  void add_bytes(ByteCursor& bytes) {
    partial_ += bytes.take_bytes(std::min<std::uint64_t>(bytes.left(), size_ - partial_.size()));
    if (partial_.size() == size_) {
      add(std::exchange(partial_, ""));
    }
  }

  void add(std::string value) {
    last_ = std::move(value);
    put_last();
  }

  void put_last() {
    if (next_ >= first_ && holds_strings(dtype_)) {
      static_cast<std::string*>(out_)[next_ - first_] = last_;
    } else if (next_ >= first_) {
      std::memcpy(static_cast<char*>(out_) + (next_ - first_) * size_, last_.data(), size_);
    }
    ++next_;
  }

  DType dtype_;
  std::size_t size_;
  std::int64_t first_;
  std::int64_t end_;
  void* out_;
  std::int64_t next_ = 0;
  std::string last_;
  std::string partial_;
};

/// Within `tensor_content`, strings are all their lengths and then all their bytes.
void decode_packed_strings(ByteCursor content, std::int64_t total, std::int64_t first, std::int64_t count,
                           std::string* out) {
  ByteCursor lengths = content;
  for (std::int64_t index = 0; index < total; ++index) {
    take_varint(content);
  }
  for (std::int64_t index = 0; index < first + count; ++index) {
    ByteCursor bytes = content.take_part(take_varint(lengths));
    if (index >= first) {
      out[index - first] = bytes.take_bytes(bytes.left());
    }
  }
}

/// About what the strings take in memory, where the last may repeat.
std::uint64_t listed_string_bytes(const ByteCursor& message, std::int64_t count) {
  std::uint64_t total = 0;
  std::uint64_t last = 0;
  for_each_delimited(message, list_field_of(DType::kString).number, [&](const ByteCursor& value) {
    total += last = value.left();
    --count;
  });
  std::uint64_t repeated = 0;
  return __builtin_mul_overflow(last, std::max<std::int64_t>(count, 0), &repeated) || repeated > INT64_MAX
             ? INT64_MAX
             : total + repeated;
}

}  // namespace

void describe_tensor_proto(ByteCursor message, StoredArray& array) {
  std::optional<ByteCursor> content;
  for (ByteCursor rest = message; rest.left() > 0;) {
    ProtoField field = take_field(rest);
    if (field.number == kDTypeField && !field.is_delimited) {
      array.info.dtype = static_cast<DType>(take_varint(field.value));
    } else if (field.number == kShapeField && field.is_delimited) {
      array.info.shape = format::decode_shape(field.value.take_bytes(field.value.left()));
    } else if (field.number == kContentField && field.is_delimited && field.value.left() > 0) {
      content = field.value;
    }
  }
  const DType dtype = array.info.dtype;
  format::require_known_dtype(dtype);
  const ListField list = list_field_of(dtype);
  const std::uint64_t bytes = byte_size(dtype, array.info.shape);
  const std::int64_t total = element_count(array.info.shape);
  // A whole packed list of fixed-size numbers is their very bytes.
  for_each_delimited(message, list.number, [&](const ByteCursor& values) {
    if (!content && list.coding == ListField::Coding::kFixed && values.left() == bytes) {
      content = values;
    }
  });

  const ByteCursor stored = content.value_or(message);
  array.piece.offset = stored.position();
  array.piece.size = stored.left();
  array.info.bytes = content || !holds_strings(dtype) ? stored.left() : listed_string_bytes(message, total);
  if (content && !holds_strings(dtype)) {
    if (stored.left() != bytes) {
      throw CorruptError(fmt::format("it has {} bytes of values, but its shape calls for {}", stored.left(), bytes));
    }
    return;
  }
  array.decode = decoder_of_runs(array.info.shape,
                                 [dtype, total, piece = array.piece, is_packed = content.has_value()](
                                     const ReadableFile& file, std::int64_t first, std::int64_t count, void* out) {
                                   HeaderReader reader(file);
                                   const ByteCursor values(reader, piece.offset, piece.size);
                                   if (is_packed) {
                                     decode_packed_strings(values, total, first, count, static_cast<std::string*>(out));
                                   } else {
                                     ListedValues(dtype, first, count, out).collect(values);
                                   }
                                 });
}

}  // namespace tensorkeep::graph
