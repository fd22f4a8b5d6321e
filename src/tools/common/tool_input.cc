#include "tools/common/tool_input.h"

#include <algorithm>

#include "checkpoint/open_checkpoint.h"

namespace tensorkeep {

Reader open_for_tool(std::string_view path, IoOptions io) {
  io.progress = nullptr;
  return Reader::open(path, {.io = std::move(io)});
}

void require_stored(const Reader& reader, const TensorInfo& tensor) {
  const ReadRequest whole{tensor.name};
  OpenCheckpoint::of(reader).select({&whole, 1});
}

std::uint64_t bytes_per_element(const TensorInfo& tensor) {
  const std::uint64_t pointed_to =
      holds_strings(tensor.dtype) ? tensor.bytes / std::max<std::int64_t>(element_count(tensor.shape), 1) : 0;
  return element_size(tensor.dtype) + pointed_to;
}

std::map<std::uint32_t, std::uint64_t> needed_file_sizes(const Reader& reader) {
  const format::Catalogue& catalogue = OpenCheckpoint::of(reader).source().catalogue();
  std::map<std::uint32_t, std::uint64_t> needed;
  for (std::size_t tensor = 0; tensor < catalogue.tensors().size(); ++tensor) {
    try {
      for (const format::Piece& piece : catalogue.pieces(tensor)) {
        std::uint64_t& size = needed[piece.file];
        size = std::max(size, piece.offset + piece.size);
      }
    } catch (const Error&) {
      // An unreadable entry leads to no file.
      continue;
    }
  }
  return needed;
}

}  // namespace tensorkeep
