#pragma once

#include <string>
#include <string_view>

/// Paths as text, for local files and URLs alike. Nothing here touches storage.
namespace tensorkeep {

/// Whether `path` starts with `scheme://`.
bool is_url(std::string_view path);

/// For a path that is no URL: throws InvalidArgumentError if it is like `s3:/bucket`, which is what libraries for local
/// paths make of one.
void refuse_collapsed_url(std::string_view path);

/// Whether `path` is a URL or starts with '/'.
bool is_absolute(std::string_view path);

/// All before the last '/': "" for a bare name, "/" for a name in the root.
std::string folder_of(std::string_view path);

/// All after the last '/'.
std::string base_name(std::string_view path);

/// `name` in `folder`; just `name` if `folder` is empty.
std::string join_path(std::string_view folder, std::string_view name);

}  // namespace tensorkeep
