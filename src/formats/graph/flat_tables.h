#pragma once

#include <flatbuffers/table.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/storage.h"

namespace tensorkeep::graph {

/// A FlatBuffer in a file. The library wants it in memory, so this reserves room for all of it but fetches a page only
/// when a table on it is visited. Everything is verified before it is used; what fails throws CorruptError.
class FlatFile {
 public:
  using Table = const flatbuffers::Table*;

  /// Where the elements of a vector are in the file, and their number.
  struct Vector {
    std::uint64_t offset = 0;
    std::uint64_t count = 0;
  };

  /// `file` must outlive this object.
  explicit FlatFile(const ReadableFile& file);

  Table root() { return table_at(follow(0)); }

  /// Fields are given by their position in the schema. One that is absent is zero, null or empty, as are all of null.
  template <typename Number>
  Number number(Table table, int field) {
    Number value{};
    if (const std::optional<std::uint64_t> offset = field_offset(table, field)) {
      std::memcpy(&value, fetch(*offset, sizeof value), sizeof value);
    }
    return value;
  }
  Table table(Table parent, int field);
  Vector vector(Table table, int field, std::size_t element_bytes);
  std::string text(Table table, int field);

  /// An element of a vector of tables.
  Table element(const Vector& tables, std::uint64_t index);

  /// The bytes of a vector.
  const std::uint8_t* fetch(std::uint64_t offset, std::uint64_t size);

 private:
  void require(bool holds, std::uint64_t offset) const;
  std::uint64_t follow(std::uint64_t offset);
  Table table_at(std::uint64_t offset);
  std::optional<std::uint64_t> field_offset(Table table, int field) const;

  const ReadableFile& file_;
  std::uint64_t size_;
  std::unique_ptr<std::uint8_t[]> bytes_;
  std::vector<bool> is_fetched_;
  flatbuffers::Verifier verifier_;
};

}  // namespace tensorkeep::graph
