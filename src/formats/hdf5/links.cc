#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "formats/common/format_limits.h"
#include "formats/hdf5/records.h"

/// A group has a symbol table. Once it gets a name that is not ASCII, or a link to another file, h5py turns that into
/// link messages: up to eight in the group's header, and more in a fractal heap that a version 2 B-tree indexes.
namespace tensorkeep::hdf5 {
namespace {

using LinkSink = std::function<void(Link)>;

/// As a group grows, its names move to the end of the file, so a cut takes them first.
void read_symbol_table(File& file, ByteCursor message, bool takes_remains, const LinkSink& add) {
  constexpr std::uint64_t kCachesSoftLink = 2;
  const std::uint64_t tree = message.take_number(8);
  std::optional<ByteCursor> names;
  survives(takes_remains, [&] {
    ByteCursor heap = file.record(message.take_number(8), "HEAP");
    heap.skip(4);
    const std::uint64_t heap_size = heap.take_number(8);
    heap.skip(8);  // Its free list.
    names = file.at(heap.take_number(8), heap_size);
  });

  const auto read_node = [&](std::uint64_t address) {
    ByteCursor node = file.record(address, "SNOD");
    node.skip(2);
    for (std::uint64_t left = node.take_number(2); left > 0; --left) {
      Link link{.name = {}, .place = node.take_number(8)};
      link.address = node.take_number(8);
      link.kind = node.take_number(4) == kCachesSoftLink ? Link::Kind::kSoft : Link::Kind::kHard;
      node.skip(20);
      if (std::optional<ByteCursor> name = names) {
        name->skip(link.place);
        link.name = name->take_until('\0');
      } else {
        link.name = fmt::format("unnamed_{}", link.place);
      }
      add(std::move(link));
    }
  };
  // No object header is at such an address, so the loss shows where the link is followed.
  const auto read_or_note = [&](std::uint64_t address, const std::function<void()>& read) {
    if (!survives(takes_remains, read)) {
      add({fmt::format("lost_{}", address), Link::Kind::kHard, address, UINT64_MAX});
    }
  };
  read_or_note(tree, [&] {
    file.walk_tree(
        tree, 8, [&](const ByteCursor& /*key*/, std::uint64_t node) { read_or_note(node, [&] { read_node(node); }); });
  });
}

Link read_link_message(ByteCursor message, std::uint64_t place) {
  if (message.take_byte() != 1) {
    throw_damaged("link", message);
  }
  const unsigned flags = message.take_byte();
  const unsigned type = (flags & 8U) != 0 ? message.take_byte() : 0;
  message.skip(((flags & 4U) != 0 ? 8 : 0) + ((flags & 16U) != 0 ? 1 : 0));  // Its creation order and character set.
  Link link{.name = message.take_bytes(message.take_number(1U << (flags & 3U))), .place = place};
  if (type == 0) {
    link.address = message.take_number(8);
  } else {
    link.kind = type == 1 ? Link::Kind::kSoft : Link::Kind::kExternal;
  }
  return link;
}

/// The links of a large group.
class DenseLinks {
 public:
  DenseLinks(File& file, std::uint64_t heap_address, const LinkSink& add) : file_(file), add_(add) {
    ByteCursor heap = file.record(heap_address, "FRHP");
    heap.skip(3);
    if (heap.take_number(2) != 0) {
      throw_unsupported("a compressed group");
    }
    heap.skip(1 + 4 + 12 * 8);  // Its flags, and the accounts of its space.
    width_ = heap.take_number(2);
    first_block_bytes_ = heap.take_number(8);
    most_direct_bytes_ = heap.take_number(8);
    offset_bytes_ = (heap.take_number(2) + 7) / 8;
    heap.skip(2);
    root_ = heap.take_number(8);
    root_is_direct_ = heap.take_number(2) == 0;
    if (width_ == 0 || first_block_bytes_ == 0 || first_block_bytes_ > UINT32_MAX || offset_bytes_ > 4) {
      throw_damaged("fractal heap", heap);
    }
  }

  void read_index(std::uint64_t address) {
    constexpr std::uint64_t kNodeOverhead = 10;
    ByteCursor header = file_.record(address, "BTHD");
    header.skip(2);
    const std::uint64_t node_bytes = header.take_number(4);
    const std::uint64_t record_bytes = header.take_number(2);
    const std::uint64_t depth = header.take_number(2);
    if (record_bytes != kRecordBytes || node_bytes < 64 || depth > 8) {
      throw_damaged("index of a group", header);
    }
    // A pointer has its child's number of records, and the number below that child, each as wide as it may need to be.
    const auto width_of = [](std::uint64_t most) { return (std::bit_width(most | 1U) + 7) / 8; };
    std::uint64_t most_below = (node_bytes - kNodeOverhead) / kRecordBytes;
    count_bytes_ = width_of(most_below);
    total_bytes_.assign(1, 0);
    for (std::uint64_t level = 1; level < depth; ++level) {
      const std::uint64_t pointer = 8 + count_bytes_ + total_bytes_.back();
      const std::uint64_t most = (node_bytes - kNodeOverhead - pointer) / (kRecordBytes + pointer);
      most_below = (most + 1) * most_below + most;
      total_bytes_.push_back(width_of(most_below));
    }
    header.skip(2);
    const std::uint64_t root = header.take_number(8);
    if (const std::uint64_t records = header.take_number(2); records > 0) {
      read_node(root, records, depth);
    }
  }

 private:
  /// A hash of the name, and the link's identifier in the heap.
  static constexpr std::uint64_t kRecordBytes = 11;

  void read_node(std::uint64_t address, std::uint64_t records, std::uint64_t depth) {
    ByteCursor node = file_.record(address, depth == 0 ? "BTLF" : "BTIN");
    node.skip(2);
    for (std::uint64_t index = 0; index < records; ++index) {
      ByteCursor record = node.take_part(kRecordBytes);
      record.skip(4);
      if (record.take_byte() != 0) {
        throw_unsupported("a name of thousands of bytes in a large group");
      }
      const std::uint64_t offset = record.take_number(offset_bytes_);
      add_(read_link_message(file_.at(address_in_heap(offset)), offset));
    }
    for (std::uint64_t index = 0; depth > 0 && index <= records; ++index) {
      const std::uint64_t child = node.take_number(8);
      read_node(child, node.take_number(count_bytes_), depth - 1);
      node.skip(total_bytes_[depth - 1]);
    }
  }

  /// An indirect block is a table of blocks. Its first two rows have the smallest, and each further row doubles them.
  std::uint64_t address_in_heap(std::uint64_t offset) {
    std::uint64_t block = root_;
    for (bool is_direct = root_is_direct_; !is_direct;) {
      std::uint64_t row = 0;
      std::uint64_t size = first_block_bytes_;
      while (offset / size >= width_) {
        offset -= size * width_;
        size *= ++row > 1 ? 2 : 1;
      }
      ByteCursor table = file_.record(block, "FHIB");
      table.skip(1 + 8 + offset_bytes_ + 8 * (row * width_ + offset / size));
      block = table.take_number(8);
      offset %= size;
      is_direct = size <= most_direct_bytes_;
    }
    file_.record(block, "FHDB");
    return block + offset;
  }

  File& file_;
  const LinkSink& add_;
  std::uint64_t width_;
  std::uint64_t first_block_bytes_;
  std::uint64_t most_direct_bytes_;
  std::uint64_t offset_bytes_;
  std::uint64_t root_;
  bool root_is_direct_;
  std::uint64_t count_bytes_ = 0;
  /// By the depth of the child.
  std::vector<std::uint64_t> total_bytes_;
};

}  // namespace

std::vector<Link> read_links(File& file, const std::vector<Message>& messages, bool takes_remains) {
  std::vector<Link> links;
  limits::EntryBudget budget;
  const LinkSink add = [&](Link link) {
    budget.add(link.name.size());
    links.push_back(std::move(link));
  };
  for (const Message& message : messages) {
    ByteCursor body = message.body;
    if (message.type == MessageType::kSymbolTable) {
      read_symbol_table(file, body, takes_remains, add);
    } else if (message.type == MessageType::kLink) {
      add(read_link_message(body, links.size()));
    } else if (message.type == MessageType::kLinkInfo) {
      body.skip(1);
      body.skip((body.take_byte() & 1U) != 0 ? 8 : 0);
      if (const std::uint64_t heap = body.take_number(8); heap != kNoAddress) {
        DenseLinks(file, heap, add).read_index(body.take_number(8));
      }
    }
  }
  std::ranges::stable_sort(links, {}, &Link::place);
  return links;
}

}  // namespace tensorkeep::hdf5
