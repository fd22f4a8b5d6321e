#include "tools/history/series_names.h"

#include "core/static_regex.h"
#include "folder/file_roles.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

struct SteppedName {
  std::string before;
  std::string step;
  std::string after;
};

std::optional<SteppedName> split_at_step(const std::string& name) {
  static constinit StaticRegex stepped(
      R"((?s)(|.*[-_=]|.*\D\.|.*(?:step|epoch|iter|ckpt))(\d{1,18})((?:\.[A-Za-z]\w*)*))", RE2::Latin1);
  SteppedName parts;
  return RE2::FullMatch(name, *stepped, &parts.before, &parts.step, &parts.after) ? std::optional(parts) : std::nullopt;
}

}  // namespace

std::optional<std::int64_t> step_of(const std::string& path) {
  const std::optional<SteppedName> parts = split_at_step(base_name(save_path_of(path)));
  return parts ? std::optional<std::int64_t>(std::stoll(parts->step)) : std::nullopt;
}

std::string series_of(const std::string& path) {
  static constinit StaticRegex epoch(R"(epoch[-_=]?\d+)", RE2::Latin1);
  static constinit StaticRegex digits(R"(\d+)", RE2::Latin1);
  std::string name = base_name(save_path_of(path));
  const std::optional<SteppedName> parts = split_at_step(name);
  name = parts ? parts->before + parts->after : name;
  RE2::GlobalReplace(&name, *(parts ? epoch : digits), "");
  return name;
}

}  // namespace tensorkeep
