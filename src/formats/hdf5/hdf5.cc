#include "formats/hdf5/hdf5.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/memory.h"
#include "core/text.h"
#include "formats/archive/directories.h"
#include "formats/common/format_limits.h"
#include "formats/hdf5/records.h"
#include "storage/paths.h"

namespace tensorkeep::hdf5 {
namespace {

constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";

/// A block of the user's may come first, whose size is a power of two from 512 on.
std::optional<std::uint64_t> find_superblock(std::string_view head) {
  for (std::size_t offset = 0; offset < head.size(); offset = std::max<std::size_t>(2 * offset, 512)) {
    if (head.substr(offset).starts_with(kSignature)) {
      return offset;
    }
  }
  return std::nullopt;
}

struct Superblock {
  std::uint64_t file_size;
  std::uint64_t root;
};

Superblock read_superblock(ByteCursor cursor) {
  cursor.skip(kSignature.size());
  const unsigned version = cursor.take_byte();
  if (version > 1) {
    throw_unsupported(fmt::format("a version {} superblock, as written with libver='latest' or by netCDF", version));
  }
  cursor.skip(4);
  if (cursor.take_number(2) != 0x0808) {
    throw_unsupported("addresses that do not have 8 bytes");
  }
  cursor.skip(9 + 4 * version + 16);  // The sizes of nodes, flags, the base address and that of free space.
  const std::uint64_t file_size = cursor.take_number(8);
  if (cursor.take_number(8) != kNoAddress) {
    throw UnsupportedError("it is one of a family of HDF5 files, and external storage is never opened");
  }
  cursor.skip(8);
  return {file_size, cursor.take_number(8)};
}

bool has_message(const std::vector<Message>& messages, MessageType type) {
  return std::ranges::find(messages, type, &Message::type) != messages.end();
}

bool has_external_values(const std::vector<Message>& messages) {
  constexpr std::uint64_t kVersion4AndVirtual = 0x0304;
  return std::ranges::any_of(messages, [](Message message) {
    return message.type == MessageType::kExternalFiles ||
           (message.type == MessageType::kLayout && message.body.take_number(2) == kVersion4AndVirtual);
  });
}

class TreeReader {
 public:
  TreeReader(File& file, std::uint32_t member, bool takes_remains)
      : file_(file), member_(member), takes_remains_(takes_remains) {}

  Tree release() && {
    if (!aliases_.empty()) {
      tree_.warnings.push_back(listed_briefly(
          "these links are not followed, since what they lead to is listed under its own name:", aliases_));
    }
    return std::move(tree_);
  }

  void visit(const std::string& path, std::uint64_t address, std::size_t depth) {
    limits::require_modest_nesting(depth);
    const std::vector<Message> messages = file_.messages(address);
    Object object{path};
    for (const Message& message : messages) {
      if (message.type == MessageType::kAttribute && !message.is_shared) {
        survives(takes_remains_, [&] { read_attribute(message.body, object); });
      }
    }
    if (has_message(messages, MessageType::kSymbolTable) || has_message(messages, MessageType::kLinkInfo)) {
      visit_group(std::move(object), messages, address, depth);
    } else if (has_external_values(messages)) {
      throw UnsupportedError(fmt::format(
          "the dataset {} keeps its values in other files, and external storage is never opened", quote(path)));
    } else if (has_message(messages, MessageType::kDataspace) || has_message(messages, MessageType::kLayout) ||
               !has_message(messages, MessageType::kDatatype)) {
      StoredArray array{{path, DType{}}, {member_}};
      array.defect = format::defect_of([&] { object.is_opaque = describe_dataset(file_, messages, array); });
      object.array = std::move(array);
      tree_.objects.push_back(std::move(object));
    }
  }

 private:
  void visit_group(Object group, const std::vector<Message>& messages, std::uint64_t address, std::size_t depth) {
    const std::string path = group.path;
    if (!groups_.insert(address).second) {
      aliases_.push_back(quote(path));
      return;
    }
    const std::vector<Link> links = read_links(file_, messages, takes_remains_);
    tree_.objects.push_back(std::move(group));
    for (const Link& link : links) {
      const std::string child = join_path(path, link.name);
      budget_.add(child.size());
      if (link.kind == Link::Kind::kExternal) {
        throw UnsupportedError(
            fmt::format("{} is a link to another file, and external links are never followed", quote(child)));
      }
      if (link.kind == Link::Kind::kSoft) {
        aliases_.push_back(quote(child));
        continue;
      }
      // Damage costs only what lies below it. The name stays, so that the loss shows.
      try {
        visit(child, link.address, depth + 1);
      } catch (const CorruptError&) {
        StoredArray lost{.info = {child, DType{}}, .piece = {member_}, .defect = std::current_exception()};
        tree_.objects.push_back({child, {}, std::move(lost)});
      }
    }
  }

  void read_attribute(ByteCursor body, Object& object) {
    const unsigned version = body.take_byte();
    const bool has_shared_parts = body.take_byte() != 0 && version > 1;
    const std::uint64_t alignment = version == 1 ? 8 : 1;
    const std::uint64_t name_bytes = round_up(body.take_number(2), alignment);
    const std::uint64_t type_bytes = round_up(body.take_number(2), alignment);
    const std::uint64_t space_bytes = round_up(body.take_number(2), alignment);
    body.skip(version == 3 ? 1 : 0);  // The character set of its name.
    const std::string name = body.take_part(name_bytes).take_until('\0');
    ByteCursor type_body = body.take_part(type_bytes);
    const Datatype type = has_shared_parts ? Datatype() : take_datatype(type_body);
    const std::optional<Shape> shape =
        type.dtype == DType::kString ? read_dataspace(body.take_part(space_bytes)) : std::nullopt;
    if (!shape || shape->size() > 1) {
      return;
    }
    std::vector<std::string>& texts = object.texts[name];
    for (std::uint64_t left = shape->empty() ? 1 : shape->front(); left > 0; --left) {
      std::string text =
          type.kind == Datatype::Kind::kHeapString ? file_.take_heap_string(body) : body.take_bytes(type.size);
      text.resize(text.find_last_not_of('\0') + 1);
      text_budget_.add(text.size());
      texts.push_back(std::move(text));
    }
  }

  File& file_;
  std::uint32_t member_;
  bool takes_remains_;
  Tree tree_;
  limits::EntryBudget budget_;
  limits::EntryBudget text_budget_;
  std::set<std::uint64_t> groups_;
  std::vector<std::string> aliases_;
};

}  // namespace

std::string_view Object::text(std::string_view name) const {
  const auto found = texts.find(name);
  return found != texts.end() && found->second.size() == 1 ? found->second[0] : std::string_view();
}

bool has_signature(std::string_view head) { return find_superblock(head).has_value(); }

Tree read_tree(const ReadableFile& stored, std::uint32_t member, bool takes_remains) {
  const std::optional<std::uint64_t> base = find_superblock(read_file_head(stored));
  if (!base) {
    throw CorruptError("it does not begin as an HDF5 file does");
  }
  File file(stored, *base);
  const Superblock superblock = read_superblock(file.at(0));
  const std::uint64_t missing_bytes = superblock.file_size - std::min(superblock.file_size, stored.status().size);
  TreeReader reader(file, member, takes_remains && missing_bytes > 0);
  reader.visit("", superblock.root, 0);
  Tree tree = std::move(reader).release();
  if (tree.objects.empty() || tree.objects[0].array) {
    throw CorruptError("its HDF5 root is not a group, so the file is damaged");
  }
  tree.missing_bytes = missing_bytes;
  return tree;
}

}  // namespace tensorkeep::hdf5
