#include "formats/safetensors/packed_floats.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace tensorkeep {
namespace {

/// So many values fill whole bytes at any width, and fit one word. A group takes as many bytes as a value takes bits.
constexpr std::int64_t kGroupValues = 8;

std::int64_t groups_for(std::int64_t count, std::int64_t per_group) { return (count + per_group - 1) / per_group; }

/// Both sides hold whole groups.
void unpack_groups(int bits, std::span<const std::uint8_t> packed, std::span<std::uint8_t> values) {
  for (std::size_t group = 0; group < packed.size() / bits; ++group) {
    std::uint64_t word = 0;
    std::memcpy(&word, &packed[group * bits], bits);
    for (std::int64_t index = 0; index < kGroupValues; ++index) {
      values[group * kGroupValues + index] = (word >> (index * bits)) & ((1U << bits) - 1);
    }
  }
}

void pack_groups(int bits, std::span<const std::uint8_t> values, std::span<std::uint8_t> packed) {
  for (std::size_t group = 0; group < packed.size() / bits; ++group) {
    std::uint64_t word = 0;
    for (std::int64_t index = 0; index < kGroupValues; ++index) {
      word |= std::uint64_t{values[group * kGroupValues + index] & ((1U << bits) - 1)} << (index * bits);
    }
    std::memcpy(&packed[group * bits], &word, bits);
  }
}

}  // namespace

int packed_bits(DType dtype) {
  return dtype == DType::kFloat4E2M1Fn ? 4 : dtype == DType::kFloat6E2M3Fn || dtype == DType::kFloat6E3M2Fn ? 6 : 0;
}

std::optional<std::uint64_t> stored_size(DType dtype, const Shape& shape) {
  const std::uint64_t in_memory = byte_size(dtype, shape);
  const std::uint64_t bits = packed_bits(dtype);
  if (bits == 0) {
    return in_memory;
  }
  const std::uint64_t last_bits = in_memory % kGroupValues * bits;
  return last_bits % 8 == 0 ? std::optional(in_memory / kGroupValues * bits + last_bits / 8) : std::nullopt;
}

void read_packed(const RawReader& bytes, const PieceRead& read, const ReadOptions& options, Progress& progress) {
  constexpr std::int64_t kGroupsAtOnce = std::int64_t{1} << 20U;
  const int bits = packed_bits(read.tensor->dtype);
  const auto size = static_cast<std::int64_t>(read.piece->size);
  const TensorInfo stored{read.tensor->name, DType::kUInt8, {size}, {}, read.piece->size};
  const std::int64_t end_group = groups_for(read.end(), kGroupValues);
  for (std::int64_t group = read.first() / kGroupValues; group < end_group; group += kGroupsAtOnce) {
    const std::int64_t groups = std::min(kGroupsAtOnce, end_group - group);
    const std::int64_t first = group * kGroupValues;
    const std::int64_t count = std::min(groups * kGroupValues, read.end() - first);
    if (read.wanted_among(first, count) == 0) {
      continue;
    }
    std::vector<std::uint8_t> packed(groups * bits);
    const Extent run{group * bits, std::min(groups * bits, size - group * bits)};
    const PieceRead part{&stored,      read.piece, nullptr, &stored.shape, run.length == size ? Box() : Box{run},
                         packed.data()};
    bytes.read({&part, 1}, options, progress);
    if (read.out != nullptr) {
      std::vector<std::uint8_t> values(groups * kGroupValues);
      unpack_groups(bits, packed, values);
      read.deliver(first, count, values.data());
    }
  }
}

WriteItem packed_bytes_of(const WriteItem& item) {
  const int bits = packed_bits(item.dtype());
  StreamedTensor bytes{DType::kUInt8, {static_cast<std::int64_t>(stored_size(item.dtype(), item.shape()).value())}};
  bytes.batch_bytes = std::max<std::uint64_t>(item.batch_elements() / kGroupValues * bits, format::kChunkBytes);
  bytes.produce = [&item, bits](const Slice& part, const MutableTensorView& out) {
    const std::int64_t group = part[0].start / bits;
    const std::int64_t groups = groups_for(part[0].start + part[0].length, bits) - group;
    std::vector<std::uint8_t> values(groups * kGroupValues);
    const std::int64_t first = group * kGroupValues;
    item.fetch(first, std::min(groups * kGroupValues, element_count(item.shape()) - first), values.data());
    std::vector<std::uint8_t> packed(groups * bits);
    pack_groups(bits, values, packed);
    std::copy_n(packed.begin() + (part[0].start - group * bits), part[0].length, static_cast<std::uint8_t*>(out.data));
  };
  return {item.name(), std::move(bytes), {}};
}

}  // namespace tensorkeep
