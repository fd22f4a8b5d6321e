#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/header_reader.h"
#include "formats/common/stored_array.h"

/// The records of an HDF5 file, as its specification (version 3) names them. Addresses and lengths have 8 bytes.
namespace tensorkeep::hdf5 {

constexpr std::uint64_t kNoAddress = UINT64_MAX;

enum class MessageType : std::uint16_t {
  kDataspace = 0x01,
  kLinkInfo = 0x02,
  kDatatype = 0x03,
  kFillValue = 0x05,
  kLink = 0x06,
  kExternalFiles = 0x07,
  kLayout = 0x08,
  kFilters = 0x0B,
  kAttribute = 0x0C,
  kContinuation = 0x10,
  kSymbolTable = 0x11,
};

struct Message {
  MessageType type;
  /// The body only points to the real one.
  bool is_shared;
  ByteCursor body;
};

/// A file being parsed, by one thread.
class File {
 public:
  /// Addresses count from `base`, where the superblock is.
  File(const ReadableFile& file, std::uint64_t base) : reader_(file), base_(base) {}

  std::uint64_t base() const { return base_; }

  /// The offset in the file of an address. A wild one gives an offset past any file's end.
  std::uint64_t offset_of(std::uint64_t address) const { return address > INT64_MAX ? address : base_ + address; }

  ByteCursor at(std::uint64_t address) { return {reader_, offset_of(address)}; }
  ByteCursor at(std::uint64_t address, std::uint64_t size) { return {reader_, offset_of(address), size}; }

  /// What follows the four bytes that mark a record. Throws CorruptError if they are not `signature`.
  ByteCursor record(std::uint64_t address, std::string_view signature);

  /// The messages of an object header and of its continuations.
  std::vector<Message> messages(std::uint64_t address);

  /// Calls `visit(key, child)` for each leaf entry of a version 1 B-tree whose keys have `key_bytes`.
  void walk_tree(std::uint64_t address, std::uint64_t key_bytes,
                 const std::function<void(ByteCursor, std::uint64_t)>& visit, int level_above = 256);

  /// Consumes a reference to a string in the global heap, and returns that string.
  std::string take_heap_string(ByteCursor& reference);

 private:
  HeaderReader reader_;
  std::uint64_t base_;
  /// For each collection of the global heap that was needed, its objects.
  std::map<std::uint64_t, std::map<std::uint64_t, ByteCursor>> collections_;
};

[[noreturn]] void throw_damaged(std::string_view record, const ByteCursor& where);

/// `feature` is something of HDF5 that is not read, such as "the lzf filter".
[[noreturn]] void throw_unsupported(std::string_view feature);

/// Runs `read`, and returns whether it met no damage. Unless `takes_remains`, damage is an error.
bool survives(bool takes_remains, const std::function<void()>& read);

/// A name in a group.
struct Link {
  enum class Kind { kHard, kSoft, kExternal };

  std::string name;
  Kind kind = Kind::kHard;
  std::uint64_t address = kNoAddress;
  /// Where the name is stored. Names are appended, so this rises in the order in which they were made.
  std::uint64_t place = 0;
};

/// The links of the object with these messages, by `place`. None unless it is a group. With `takes_remains`, a name
/// that is lost is "unnamed_PLACE", and a part of the group's table that is lost is one link to nothing,
/// "lost_ADDRESS".
std::vector<Link> read_links(File& file, const std::vector<Message>& messages, bool takes_remains);

struct Datatype {
  enum class Kind { kNumber, kOpaquePair, kPaddedString, kHeapString, kOther };

  Kind kind = Kind::kOther;
  DType dtype{};
  std::uint64_t size = 0;
  bool big_endian = false;
  /// For kOther, what it is.
  std::string description{};
};

Datatype take_datatype(ByteCursor& cursor);

/// Nothing for the null dataspace, which has no elements and no shape.
std::optional<Shape> read_dataspace(ByteCursor cursor);

/// How the chunks of a dataset are stored.
struct ChunkLayout {
  std::uint64_t tree_address = kNoAddress;
  Shape shape{};
  /// The body of the filter message, if there is one.
  std::optional<ByteCursor> filters{};
};

/// Makes `array` read its chunks. Where there is none, elements have the bytes `fill`.
void place_chunks(File& file, const ChunkLayout& layout, std::string fill, StoredArray& array);

/// Fills in `array` for the dataset with these messages, as far as it gets. Returns whether it is of opaque pairs.
bool describe_dataset(File& file, const std::vector<Message>& messages, StoredArray& array);

}  // namespace tensorkeep::hdf5
