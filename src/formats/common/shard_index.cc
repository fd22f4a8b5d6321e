#include "formats/common/shard_index.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/json_walk.h"
#include "core/text.h"
#include "formats/common/format_limits.h"
#include "storage/paths.h"

namespace tensorkeep {

ShardIndex read_shard_index(MemberStorage& members, std::uint32_t member) {
  using Kind = format::JsonValue::Kind;
  const std::string folder = folder_of(members.member(member).path);
  ShardIndex index;
  limits::EntryBudget budget;
  bool has_map = false;
  format::walk_json(members.read_whole(member, limits::kJsonBytes), [&](const format::JsonValue& value) {
    if (value.path.empty() || value.path[0] != "weight_map") {
      return;
    }
    has_map = has_map || (value.path.size() == 1 && value.kind == Kind::kObject);
    if (value.path.size() == 1 || (value.path.size() == 2 && value.kind == Kind::kArray)) {
      return;
    }
    if (value.kind != Kind::kText) {
      throw CorruptError(fmt::format("its weight_map gives no file for {}", quote(value.path[1])));
    }
    // In a URL, the last three would end the name or spell another one.
    const std::string_view barred = is_url(folder) ? std::string_view("\0/\\?#%", 6) : std::string_view("\0/\\", 3);
    if (value.text.empty() || value.text == "." || value.text == ".." ||
        value.text.find_first_of(barred) != std::string_view::npos) {
      throw UnsupportedError(
          fmt::format("it names the shard {}, but only files beside the index are opened", quote(value.text)));
    }
    budget.add(value.path[1].size());
    index[join_path(folder, value.text)].push_back(value.path[1]);
  });
  if (!has_map) {
    throw CorruptError("its JSON has no weight_map");
  }
  return index;
}

bool begins_as_json(std::string_view head) {
  const std::size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && head[first] == '{';
}

bool begins_as_shard_index(std::string_view head, std::initializer_list<std::string_view> endings) {
  const std::size_t map = begins_as_json(head) ? head.find("\"weight_map\"") : std::string_view::npos;
  // After that key come a tensor's name and its file, each between two quotes.
  const std::vector<std::string_view> parts = split_at(head.substr(std::min(map, head.size())), '"');
  return parts.size() > 6 &&
         std::ranges::any_of(endings, [&](std::string_view ending) { return parts[5].ends_with(ending); });
}

std::exception_ptr defect_of_shard(MemberStorage& members, const std::string& path,
                                   const std::function<void()>& parse) {
  try {
    try {
      parse();
      return nullptr;
    } catch (const Error& error) {
      rethrow_about_file(members.outer(), path, "", error);
    }
  } catch (const NotFoundError&) {
    return std::current_exception();
  } catch (const CorruptError&) {
    return std::current_exception();
  }
}

std::exception_ptr absent_from_shard(const std::string& path) {
  return std::make_exception_ptr(CorruptError(
      fmt::format("the index puts it in {}, which does not have it; the two may be from different saves", path)));
}

}  // namespace tensorkeep
