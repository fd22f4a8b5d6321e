#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

/// What ranks send each other is protobuf. Most messages are just a list of texts.
namespace tensorkeep {

std::string encode_texts(const std::vector<std::string>& texts);

/// Throws CorruptError if the message is malformed, or has fewer than `least` texts.
std::vector<std::string> decode_texts(std::string_view message, std::size_t least = 0);

}  // namespace tensorkeep
