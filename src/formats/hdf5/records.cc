#include "formats/hdf5/records.h"

#include <fmt/core.h>

#include "core/memory.h"

namespace tensorkeep::hdf5 {

void throw_damaged(std::string_view record, const ByteCursor& where) {
  throw CorruptError(fmt::format("the HDF5 {} near offset {} is damaged", record, where.position()));
}

void throw_unsupported(std::string_view feature) {
  throw UnsupportedError(fmt::format(
      "it uses {}, a part of HDF5 that tensorkeep does not read; copy it with h5py's default settings", feature));
}

bool survives(bool takes_remains, const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const CorruptError&) {
    if (!takes_remains) {
      throw;
    }
    return false;
  }
}

ByteCursor File::record(std::uint64_t address, std::string_view signature) {
  ByteCursor cursor = at(address);
  if (cursor.take_bytes(signature.size()) != signature) {
    throw_damaged(fmt::format("record {}", signature), cursor);
  }
  return cursor;
}

std::vector<Message> File::messages(std::uint64_t address) {
  ByteCursor header = at(address);
  const std::string start = header.take_bytes(2);
  if (start == "OH") {
    throw_unsupported("version 2 object headers, as written with track_order or libver='latest'");
  }
  if (start[0] != 1) {
    throw_damaged("object header", header);
  }
  const std::uint64_t count = header.take_number(2);
  header.skip(4);  // The number of links to it.
  const std::uint64_t size = header.take_number(4);
  header.skip(4);

  std::vector<Message> found;
  std::vector<ByteCursor> blocks = {header.take_part(size)};
  for (std::size_t next = 0; next < blocks.size(); ++next) {
    for (ByteCursor block = blocks[next]; block.left() > 0;) {
      const auto type = static_cast<MessageType>(block.take_number(2));
      const std::uint64_t length = block.take_number(2);
      const bool is_shared = (block.take_number(4) & 2U) != 0;
      ByteCursor body = block.take_part(length);
      found.push_back({type, is_shared, body});
      if (found.size() > count) {
        throw_damaged("object header", block);
      }
      if (type == MessageType::kContinuation) {
        const std::uint64_t continued_at = body.take_number(8);
        blocks.push_back(at(continued_at, body.take_number(8)));
      }
    }
  }
  if (found.size() != count) {
    throw_damaged("object header", header);
  }
  return found;
}

void File::walk_tree(std::uint64_t address, std::uint64_t key_bytes,
                     const std::function<void(ByteCursor, std::uint64_t)>& visit, int level_above) {
  ByteCursor node = record(address, "TREE");
  node.skip(1);  // What it indexes.
  const int level = node.take_byte();
  const std::uint64_t entries = node.take_number(2);
  if (level >= level_above) {
    throw_damaged("B-tree", node);
  }
  node.skip(16);  // Its siblings.
  for (std::uint64_t entry = 0; entry < entries; ++entry) {
    const ByteCursor key = node.take_part(key_bytes);
    const std::uint64_t child = node.take_number(8);
    if (level == 0) {
      visit(key, child);
    } else {
      walk_tree(child, key_bytes, visit, level);
    }
  }
}

std::string File::take_heap_string(ByteCursor& reference) {
  const std::uint64_t length = reference.take_number(4);
  const std::uint64_t address = reference.take_number(8);
  const std::uint64_t index = reference.take_number(4);
  if (length == 0) {
    return "";
  }
  const auto [collection, is_new] = collections_.try_emplace(address);
  if (is_new) {
    constexpr std::uint64_t kHeaderBytes = 16;
    ByteCursor header = record(address, "GCOL");
    header.skip(4);
    const std::uint64_t size = header.take_number(8);
    // The object with the index 0 is the free space at the end.
    for (ByteCursor objects = header.take_part(size - kHeaderBytes); objects.left() >= kHeaderBytes;) {
      const std::uint64_t number = objects.take_number(8) & UINT16_MAX;
      if (number == 0) {
        break;
      }
      const std::uint64_t bytes = objects.take_number(8);
      collection->second.emplace(number, objects.take_part(bytes));
      objects.skip(round_up(bytes, 8) - bytes);
    }
  }
  const auto object = collection->second.find(index);
  if (object == collection->second.end()) {
    throw_damaged("reference to a string", reference);
  }
  return ByteCursor(object->second).take_bytes(length);
}

}  // namespace tensorkeep::hdf5
