#include "formats/graph/flat_tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "formats/common/format_limits.h"
#include "storage/files.h"
#include "tensorkeep/error.h"

namespace tensorkeep::graph {
namespace {

constexpr std::uint64_t kFlatPageBytes = 8192;

/// A tensor is three tables: itself, its buffer and its scales.
constexpr std::uint32_t kMostTables = 4 * limits::kEntries;

}  // namespace

// In a larger file, the FlatBuffer comes first and the values follow it.
FlatFile::FlatFile(const ReadableFile& file)
    : file_(file),
      size_(std::min<std::uint64_t>(file.status().size, FLATBUFFERS_MAX_BUFFER_SIZE - 1)),
      bytes_(new std::uint8_t[size_]),
      is_fetched_(size_ / kFlatPageBytes + 1),
      verifier_(bytes_.get(), size_, /*max_depth=*/1, kMostTables) {}

void FlatFile::require(bool holds, std::uint64_t offset) const {
  if (!holds) {
    throw CorruptError(fmt::format("the table at offset {} is malformed, so the file is damaged", offset));
  }
}

const std::uint8_t* FlatFile::fetch(std::uint64_t offset, std::uint64_t size) {
  require_range(size_, offset, size);
  for (std::uint64_t page = offset / kFlatPageBytes; page * kFlatPageBytes < offset + size; ++page) {
    if (!is_fetched_[page]) {
      const std::uint64_t start = page * kFlatPageBytes;
      read_exactly(file_, start, {reinterpret_cast<char*>(&bytes_[start]), std::min(kFlatPageBytes, size_ - start)});
      is_fetched_[page] = true;
    }
  }
  return bytes_.get() + offset;
}

std::uint64_t FlatFile::follow(std::uint64_t offset) {
  const std::uint8_t* stored = fetch(offset, sizeof(flatbuffers::uoffset_t));
  require(verifier_.Verify<flatbuffers::uoffset_t>(offset), offset);
  const std::uint64_t target = offset + flatbuffers::ReadScalar<flatbuffers::uoffset_t>(stored);
  // Every table and vector starts with four bytes.
  fetch(target, 4);
  require(verifier_.VerifyOffset(offset) != 0 && verifier_.Verify<flatbuffers::uoffset_t>(target), offset);
  return target;
}

FlatFile::Table FlatFile::table_at(std::uint64_t offset) {
  // The library looks at the table's list of fields, which lies elsewhere.
  const std::uint64_t fields = offset - flatbuffers::ReadScalar<flatbuffers::soffset_t>(&bytes_[offset]);
  require(fields % 2 == 0 && fields <= INT64_MAX, offset);
  fetch(fields, flatbuffers::ReadScalar<flatbuffers::voffset_t>(fetch(fields, sizeof(flatbuffers::voffset_t))));
  const auto* table = reinterpret_cast<Table>(&bytes_[offset]);
  require(table->VerifyTableStart(verifier_) && verifier_.EndTable(), offset);
  return table;
}

std::optional<std::uint64_t> FlatFile::field_offset(Table table, int field) const {
  const auto slot = static_cast<flatbuffers::voffset_t>(2 * (field + 2));
  const std::uint64_t within = table == nullptr ? 0 : table->GetOptionalFieldOffset(slot);
  return within == 0 ? std::nullopt
                     : std::optional(reinterpret_cast<const std::uint8_t*>(table) - bytes_.get() + within);
}

FlatFile::Table FlatFile::table(Table parent, int field) {
  const std::optional<std::uint64_t> offset = field_offset(parent, field);
  return offset ? table_at(follow(*offset)) : nullptr;
}

FlatFile::Vector FlatFile::vector(Table table, int field, std::size_t element_bytes) {
  const std::optional<std::uint64_t> offset = field_offset(table, field);
  if (!offset) {
    return {};
  }
  const std::uint64_t start = follow(*offset);
  const Vector found{start + 4, flatbuffers::ReadScalar<flatbuffers::uoffset_t>(&bytes_[start])};
  require_range(size_, found.offset, found.count * element_bytes);
  return found;
}

std::string FlatFile::text(Table table, int field) {
  const auto [offset, count] = vector(table, field, 1);
  return {reinterpret_cast<const char*>(fetch(offset, count)), count};
}

FlatFile::Table FlatFile::element(const Vector& tables, std::uint64_t index) {
  require(index < tables.count, tables.offset);
  return table_at(follow(tables.offset + index * sizeof(flatbuffers::uoffset_t)));
}

}  // namespace tensorkeep::graph
