#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Standard output, shared with the progress bar.
namespace tensorkeep::cli {

/// Takes the progress bar off the screen and writes `bytes` as they are. Names from a file must have been through
/// `printable`. Throws IoError if the output fails.
void print(std::string_view bytes);

void print_line(std::string_view line);

/// `path` made safe to print, and without the credentials of a URL.
std::string path_to_print(std::string_view path);

/// What follows a line about the tensor `key` to give its readable name; empty if the two are the same.
std::string readable_remark(std::string_view key, std::string_view readable);

/// Prints rows with their columns lined up. `alignment` has an 'l' or an 'r' for each column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

/// Throws IoError if what is still buffered cannot be written.
void flush_output();

}  // namespace tensorkeep::cli
