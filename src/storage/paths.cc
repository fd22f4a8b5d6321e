#include "storage/paths.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "tensorkeep/error.h"

namespace tensorkeep {

bool is_url(std::string_view path) {
  const std::size_t end = path.find("://");
  return end != std::string_view::npos && end > 0 && std::ranges::all_of(path.substr(0, end), [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '+' || c == '-';
         });
}

void refuse_collapsed_url(std::string_view path) {
  const std::string_view scheme = path.substr(0, path.find(":/"));
  // One letter is a drive of Windows.
  if (scheme != path && scheme.size() > 1 && is_url(std::string(scheme) + "://")) {
    // Only the scheme is quoted, since credentials in the rest would no longer be recognised as such.
    throw InvalidArgumentError(fmt::format(
        "{0}:/...: this looks like a URL that has lost a slash, as it does in pathlib.Path; pass {0}://... as a "
        "string, or ./{0}:/... for a local folder of that name",
        scheme));
  }
}

bool is_absolute(std::string_view path) { return path.starts_with('/') || is_url(path); }

std::string folder_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "" : std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string base_name(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::string join_path(std::string_view folder, std::string_view name) {
  std::string path(folder);
  if (!path.empty() && !path.ends_with('/')) {
    path += '/';
  }
  return path.append(name);
}

}  // namespace tensorkeep
