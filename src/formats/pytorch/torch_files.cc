#include "formats/pytorch/torch_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/static_regex.h"
#include "core/text.h"
#include "formats/common/array_source.h"
#include "formats/common/shard_index.h"
#include "formats/pytorch/torch_tar.h"
#include "formats/pytorch/torch_tensors.h"
#include "storage/paths.h"

namespace tensorkeep::pytorch {
namespace {

bool is_main_pickle(std::string_view name) {
  return base_name(name) == "data.pkl" && std::ranges::count(name, '/') == 1;
}

/// A zip archive has one folder, with `NAME.pkl` and each of its storages as `NAME/KEY`.
ParsedFile parse_zipped_pickle(const MemberStorage& members, std::uint32_t member, const std::string& prefix) {
  const std::string& path = members.member(member).path;
  const std::string storages = path.substr(0, path.rfind('.'));
  const std::optional<std::uint32_t> order = members.find(join_path(folder_of(path), "byteorder"));
  const bool big_endian = order && members.read_whole(*order, 16) == "big";
  const StorageFinder find_storage = [&](const StorageReference& storage) {
    const std::optional<std::uint32_t> found = members.find(join_path(storages, storage.key));
    if (!found) {
      throw CorruptError(fmt::format("the archive lacks its storage {}", quote(storage.key)));
    }
    return format::Piece{*found, 0, members.member(*found).size};
  };
  members.check(member);
  return parse_member(members, member, [&](const ReadableFile& file) {
    HeaderReader reader(file);
    ByteCursor cursor(reader, 0);
    const pickle::Pickle pickle(cursor);
    const TorchTensors tensors(pickle, member, find_storage, big_endian);
    return pickle::find_arrays(pickle, member, prefix, &tensors);
  });
}

ParsedFile parse_zip(MemberStorage& members, const std::string& path) {
  const MemberStorage::Added added = members.add_zip(path);
  const auto main =
      std::ranges::find_if(added, [&](std::uint32_t one) { return is_main_pickle(members.member(one).name); });
  if (main == added.end()) {
    throw CorruptError("its zip archive has no data.pkl");
  }
  // After torch.serialization.set_crc32_options(False), every member has the checksum 0.
  if (std::ranges::all_of(added, [&](std::uint32_t one) { return members.member(one).crc == 0U; })) {
    std::ranges::for_each(added, [&](std::uint32_t one) { members.drop_checksum(one); });
  }
  ParsedFile parsed = parse_zipped_pickle(members, *main, "");
  // TorchScript keeps the tensors that its code mentions apart.
  if (const auto constants = members.find(join_path(folder_of(members.member(*main).path), "constants.pkl"))) {
    append_parsed(parsed, parse_zipped_pickle(members, *constants, "constants"));
  }
  return parsed;
}

/// Where each storage lies that follows the pickles. It is the number of its elements, and then those.
std::map<std::string, format::Piece> find_legacy_storages(const pickle::Pickle& pickle, const pickle::Pickle& keys,
                                                          std::uint64_t& offset, std::uint32_t member) {
  std::map<std::string, std::uint64_t> sizes;
  for (pickle::Id id = 0; id < pickle.size(); ++id) {
    if (const std::optional<StorageReference> storage = storage_reference(pickle, id)) {
      sizes.emplace(storage->key, storage->count * storage->element_bytes);
    }
  }
  std::map<std::string, format::Piece> storages;
  for (const pickle::Id key : keys.sequence(keys.root())) {
    const auto size = sizes.extract(keys.text(key));
    if (!size || offset > INT64_MAX) {
      throw CorruptError("its list of storages does not fit its tensors, so the file is damaged");
    }
    storages.emplace(size.key(), format::Piece{member, offset + sizeof(std::int64_t), size.mapped()});
    offset += sizeof(std::int64_t) + size.mapped();
  }
  return storages;
}

/// Five pickles follow each other: a magic number, a version, facts about the machine, the object, and the keys of its
/// storages. The numbers are little-endian whatever the machine.
ParsedFile parse_legacy(const MemberStorage& members, std::uint32_t member) {
  const std::shared_ptr<const ReadableFile> file = members.open_member(member);
  HeaderReader reader(*file);
  ByteCursor cursor(reader, 0);
  for (int skipped = 0; skipped < 3; ++skipped) {
    const pickle::Pickle preamble(cursor);
  }
  const pickle::Pickle pickle(cursor);
  const pickle::Pickle keys(cursor);
  std::uint64_t end = cursor.position();
  const std::map<std::string, format::Piece> storages = find_legacy_storages(pickle, keys, end, member);

  const StorageFinder find_storage = [&](const StorageReference& storage) {
    const auto found = storages.find(storage.key);
    if (found == storages.end()) {
      throw CorruptError(fmt::format("the file lacks its storage {}", quote(storage.key)));
    }
    // With no checksum, this count is the only sign that the storages lie where their sizes put them.
    const std::uint64_t offset = found->second.offset;
    if (offset <= reader.size() && ByteCursor(reader, offset - 8).take_number(8) != storage.count) {
      throw CorruptError(fmt::format("its storage at offset {} has the wrong length, so the file is damaged", offset));
    }
    return found->second;
  };
  const TorchTensors tensors(pickle, member, find_storage, /*big_endian=*/false);
  ParsedFile parsed = pickle::find_arrays(pickle, member, "", &tensors);
  if (end > reader.size()) {
    parsed.flaws.push_back(cut_short(members.member(member), end - reader.size()));
  } else if (end < reader.size()) {
    parsed.warnings.push_back(fmt::format(
        "{} bytes follow what was saved, and are not read; torch.save may have been called again on the open file",
        reader.size() - end));
  }
  return parsed;
}

ParsedFile parse_one_file(MemberStorage& members, const std::string& path) {
  const std::string head = members.read_outer_head(path);
  if (begins_as_torch_tar(head)) {
    return parse_tar(members, path);
  }
  if (!begins_as_zip(head) && !begins_as_legacy(head)) {
    throw CorruptError("it does not begin as a file of torch.save does");
  }
  return begins_as_zip(head) ? parse_zip(members, path) : parse_legacy(members, members.add_file(path));
}

/// A shard that is missing or damaged costs only its own tensors.
void add_shard(MemberStorage& members, const std::string& path, const std::vector<std::string>& names,
               ParsedFile& whole) {
  ParsedFile shard;
  const std::exception_ptr defect = defect_of_shard(members, path, [&] { shard = parse_one_file(members, path); });
  std::set<std::string> found;
  for (const StoredArray& array : shard.arrays) {
    // A sparse tensor is listed as its parts.
    found.insert({array.info.name, folder_of(array.info.name)});
  }
  for (const std::string& name : names) {
    if (!found.contains(name)) {
      shard.arrays.push_back({.info = {name, DType{}}, .defect = defect ? defect : absent_from_shard(path)});
      shard.annotations.labels.push_back({name});
    }
  }
  append_parsed(whole, std::move(shard));
}

}  // namespace

bool begins_as_legacy(std::string_view head) {
  constexpr std::string_view kMagicNumber = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr std::string_view kMagicInProtocol1 = "L119547037146038801333356L\n.";
  return (head.starts_with('\x80') && head.substr(0, 32).find(kMagicNumber) != std::string_view::npos) ||
         head.starts_with(kMagicInProtocol1);
}

bool are_members_of_a_save(const std::vector<std::string>& names) {
  const auto main = std::ranges::find_if(names, is_main_pickle);
  const auto has = [&](std::string_view name) {
    return std::ranges::count(names, join_path(folder_of(*main), name)) > 0;
  };
  // Anybody's archive may have a data.pkl. Of one that is cut short, only the first name is known.
  return main != names.end() && (names.size() == 1 || has("version") || has(".data/version"));
}

std::string index_of_shard(const std::string& path) {
  static constinit StaticRegex shard(R"((?s)(.*)-\d{5}-of-(\d{5})(\.[^/]+))");
  std::string stem;
  std::string count;
  std::string extension;
  return RE2::FullMatch(path, *shard, &stem, &count, &extension) && count != "00001" ? stem + extension + ".index.json"
                                                                                     : "";
}

ParsedFile parse(MemberStorage& members, const std::string& path) {
  if (!begins_as_json(members.read_outer_head(path))) {
    ParsedFile parsed = parse_one_file(members, path);
    if (!index_of_shard(path).empty()) {
      parsed.warnings.push_back(
          fmt::format("it is named as one shard of several, but {} is missing, so only this one is read",
                      base_name(index_of_shard(path))));
    }
    return parsed;
  }
  ParsedFile whole;
  whole.annotations.layers_are_ordered = true;
  for (const auto& [shard, names] : read_shard_index(members, members.add_file(path))) {
    add_shard(members, shard, names, whole);
  }
  return whole;
}

}  // namespace tensorkeep::pytorch
