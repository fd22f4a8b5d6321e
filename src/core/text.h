#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/slice.h"

namespace tensorkeep {

/// `text` with control characters and bytes that are not UTF-8 written as escapes such as \x1b, so that it is one line
/// and cannot drive a terminal.
std::string printable(std::string_view text);

/// A name for use in a message: printable, in single quotes, and cut short if very long.
std::string quote(std::string_view name);

/// `text` with the user information and the query of each URL in it left out.
std::string without_credentials(std::string_view text);

/// The parts between separators, empty ones included.
std::vector<std::string_view> split_at(std::string_view text, char separator);

/// `name` without an ending such as "_2", by which TensorFlow and Keras tell namesakes apart.
std::string_view without_number(std::string_view name);

/// Lone surrogates pass, as with Python's "surrogatepass".
void append_utf8(std::string& text, std::uint32_t code_point);

/// "[2, 3]".
std::string shape_text(const Shape& shape);

/// A slice in NumPy's notation, such as "[1:3, :]".
std::string slice_text(const Slice& slice);

/// "512 B", "1.5 MiB".
std::string size_text(std::uint64_t bytes);

/// "1 tensor", "2 tensors".
std::string counted(std::uint64_t count, std::string_view noun);

/// A sentence that starts with `lead` and lists `items`, or the first of them if there are many.
std::string listed_briefly(std::string_view lead, std::span<const std::string> items);

/// "; did you mean 'a' or 'b'?" for the few `candidates` that resemble `name` most, or "" if none does.
/// The time is linear in the candidates' total length.
std::string suggest_names(std::string_view name, const std::vector<std::string_view>& candidates);

}  // namespace tensorkeep
