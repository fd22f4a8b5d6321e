#include "formats/graph/tflite.h"

#include <fmt/core.h>

#include <array>

#include "core/limits.h"
#include "formats/common/format_limits.h"
#include "formats/common/header_reader.h"
#include "formats/graph/flat_tables.h"
#include "formats/graph/tflite_sparse.h"
#include "storage/files.h"
#include "tensor/dtypes.h"

namespace tensorkeep::graph {
namespace {

/// The fields of TensorFlow Lite's schema that concern weights.
enum ModelField { kSubgraphs = 2, kBuffers = 4 };
enum SubgraphField { kTensors = 0 };
enum TensorField {
  kShape = 0,
  kType = 1,
  kBuffer = 2,
  kName = 3,
  kQuantization = 4,
  kSparsity = 6,
  kExternalBuffer = 10
};
enum BufferField { kData = 0, kOffset = 1, kSize = 2 };
enum QuantizationField { kScale = 2, kZeroPoint = 3, kQuantizedDimension = 6 };

/// By the schema's number. Resources and variants have no values.
constexpr std::array kLiteTypes = {
    DType::kFloat32,  DType::kFloat16, DType::kInt32,     DType::kUInt8,        DType::kInt64,     DType::kString,
    DType::kBool,     DType::kInt16,   DType::kComplex64, DType::kInt8,         DType::kFloat64,   DType::kComplex128,
    DType::kUInt64,   DType{},         DType{},           DType::kUInt32,       DType::kUInt16,    DType::kInt4,
    DType::kBFloat16, DType::kInt2,    DType::kUInt4,     DType::kFloat8E4M3Fn, DType::kFloat8E5M2};

/// Narrow integers share bytes, the first in the lowest bits.
RunDecoder packed_integers(std::uint64_t offset, std::int64_t per_byte) {
  return [=](const ReadableFile& file, std::int64_t first, std::int64_t count, void* out) {
    const std::int64_t skipped = first / per_byte;
    const std::string bytes = read_range(file, offset + skipped, (first + count - 1) / per_byte + 1 - skipped);
    const std::int64_t bits = 8 / per_byte;
    for (std::int64_t at = first; at < first + count; ++at) {
      const unsigned byte = static_cast<unsigned char>(bytes[at / per_byte - skipped]);
      static_cast<std::uint8_t*>(out)[at - first] = byte >> (at % per_byte * bits) & ((1U << bits) - 1);
    }
  };
}

/// A buffer of strings has their number, where each starts, where the last ends, and then their bytes.
RunDecoder lite_strings(const format::Piece& piece, std::int64_t total) {
  return [=](const ReadableFile& file, std::int64_t first, std::int64_t count, void* out) {
    HeaderReader reader(file);
    const ByteCursor buffer(reader, piece.offset, piece.size);
    ByteCursor starts = buffer;
    if (starts.take_number(4) != static_cast<std::uint64_t>(total)) {
      throw CorruptError("the number of its strings does not fit its shape, so the file is damaged");
    }
    starts.skip(4 * first);
    ByteCursor strings = buffer;
    strings.skip(starts.take_number(4));
    for (std::int64_t index = 0; index < count; ++index) {
      static_cast<std::string*>(out)[index] =
          strings.take_bytes(piece.offset + starts.take_number(4) - strings.position());
    }
  };
}

class LiteModel {
 public:
  LiteModel(const ReadableFile& file, std::uint32_t member) : flat_(file), member_(member) {}

  ParsedFile parse() && {
    const FlatFile::Table model = flat_.root();
    buffers_ = flat_.vector(model, kBuffers, 4);
    const FlatFile::Vector subgraphs = flat_.vector(model, kSubgraphs, 4);
    for (std::uint64_t subgraph = 0; subgraph < subgraphs.count; ++subgraph) {
      const FlatFile::Vector tensors = flat_.vector(flat_.element(subgraphs, subgraph), kTensors, 4);
      for (std::uint64_t tensor = 0; tensor < tensors.count; ++tensor) {
        add_tensor(flat_.element(tensors, tensor), fmt::format("tensor_{}_{}", subgraph, tensor));
      }
    }
    return std::move(parsed_);
  }

 private:
  format::Piece values_of(FlatFile::Table tensor) {
    // The buffer 0 is always empty, and an offset of 1 only holds a place.
    const auto number = flat_.number<std::uint32_t>(tensor, kBuffer);
    const FlatFile::Table buffer = number == 0 ? nullptr : flat_.element(buffers_, number);
    if (const auto offset = flat_.number<std::uint64_t>(buffer, kOffset); offset > 1) {
      return {member_, offset, flat_.number<std::uint64_t>(buffer, kSize)};
    }
    const FlatFile::Vector data = flat_.vector(buffer, kData, 1);
    return {member_, data.offset, data.count};
  }

  bool is_external(FlatFile::Table tensor) { return flat_.number<std::uint32_t>(tensor, kExternalBuffer) != 0; }

  /// A tensor without values is one that the model computes, unless it is sparse and all zeros.
  void add_tensor(FlatFile::Table tensor, std::string name_if_none) {
    StoredArray array{{"", DType{}}, values_of(tensor)};
    if (array.piece.size == 0 && !is_external(tensor) && flat_.table(tensor, kSparsity) == nullptr) {
      return;
    }
    std::string name = flat_.text(tensor, kName);
    name = array.info.name = name.empty() ? std::move(name_if_none) : name;
    array.defect = format::defect_of([&] { describe(tensor, array); });
    add(std::move(array));

    const FlatFile::Table quantization = flat_.table(tensor, kQuantization);
    const std::uint64_t scales = add_vector(name + "/scale", quantization, kScale, DType::kFloat32);
    add_vector(name + "/zero_point", quantization, kZeroPoint, DType::kInt64);
    if (scales > 1) {
      Tensor axis(DType::kInt32, {});
      axis.mutable_values<std::int32_t>()[0] = flat_.number<std::int32_t>(quantization, kQuantizedDimension);
      add(array_of_values(name + "/quantized_dimension", member_, std::move(axis)));
    }
  }

  std::uint64_t add_vector(std::string name, FlatFile::Table table, int field, DType dtype) {
    const auto [offset, count] = flat_.vector(table, field, element_size(dtype));
    if (count > 0) {
      add({{std::move(name), dtype, {static_cast<std::int64_t>(count)}},
           {member_, offset, count * element_size(dtype)}});
    }
    return count;
  }

  void add(StoredArray array) {
    budget_.add(array.info.name.size());
    parsed_.arrays.push_back(std::move(array));
  }

  void describe(FlatFile::Table tensor, StoredArray& array) {
    const FlatFile::Vector sizes = flat_.vector(tensor, kShape, 4);
    if (sizes.count > limits::kRank) {
      throw UnsupportedError(fmt::format("it has more axes than the limit of {}", limits::kRank));
    }
    for (std::uint64_t axis = 0; axis < sizes.count; ++axis) {
      array.info.shape.push_back(flatbuffers::ReadScalar<std::int32_t>(flat_.fetch(sizes.offset + 4 * axis, 4)));
    }
    const auto type = flat_.number<std::uint8_t>(tensor, kType);
    const DType dtype = array.info.dtype = type < kLiteTypes.size() ? kLiteTypes.at(type) : DType{};
    if (!is_known(dtype)) {
      throw UnsupportedError(
          fmt::format("its elements have TensorFlow Lite's type {}, which no dtype stands for", type));
    }
    if (array.piece.size == 0 && is_external(tensor)) {
      throw UnsupportedError("its values are in another file, which is never opened");
    }
    const std::uint64_t bytes = byte_size(dtype, array.info.shape);
    const std::uint64_t per_byte = dtype == DType::kInt2 ? 4 : dtype == DType::kInt4 || dtype == DType::kUInt4 ? 2 : 1;
    array.info.bytes = array.piece.size;
    if (const FlatFile::Table sparsity = flat_.table(tensor, kSparsity)) {
      if (holds_strings(dtype) || per_byte > 1) {
        throw UnsupportedError("it has strings or packed integers in TensorFlow Lite's sparse encoding");
      }
      array.decode = decoder_of_runs(array.info.shape, sparse_numbers(flat_, sparsity, array));
      return;
    }
    if (holds_strings(dtype)) {
      array.decode = decoder_of_runs(array.info.shape, lite_strings(array.piece, element_count(array.info.shape)));
      return;
    }
    // The interpreter, too, takes a buffer that is longer than needed.
    const std::uint64_t needed = (bytes + per_byte - 1) / per_byte;
    if (array.piece.size < needed) {
      throw CorruptError(
          fmt::format("it has {} bytes of values, but its shape calls for {}", array.piece.size, needed));
    }
    array.piece.size = needed;
    if (per_byte > 1) {
      array.decode =
          decoder_of_runs(array.info.shape, packed_integers(array.piece.offset, static_cast<std::int64_t>(per_byte)));
    }
  }

  FlatFile flat_;
  std::uint32_t member_;
  FlatFile::Vector buffers_;
  limits::EntryBudget budget_;
  ParsedFile parsed_;
};

}  // namespace

bool begins_as_tflite(std::string_view head) { return head.size() >= 8 && head.substr(4, 4) == "TFL3"; }

ParsedFile parse_tflite(MemberStorage& members, const std::string& path) {
  const std::uint32_t member = members.add_file(path);
  return LiteModel(*members.open_member(member), member).parse();
}

}  // namespace tensorkeep::graph
