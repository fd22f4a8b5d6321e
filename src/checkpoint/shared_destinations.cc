#include "checkpoint/shared_destinations.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "core/text.h"
#include "tensor/copy.h"
#include "tensor/overlap.h"

namespace tensorkeep {
namespace {

struct SharedDestination {
  const OpenCheckpoint::Selection* selection;
  const MutableTensorView* out;
};

bool is_same_view(const MutableTensorView& a, const MutableTensorView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

/// Calls `visit(stored, out)` for each tile of a destination.
template <typename Visit>
void for_each_stored_tile(const OpenCheckpoint& checkpoint, const SharedDestination& destination, const Visit& visit) {
  constexpr std::uint64_t kTileBytes = std::uint64_t{16} << 20U;
  const TensorInfo& tensor = *destination.selection->tensor;
  const std::uint64_t element_bytes =
      std::max<std::uint64_t>(element_size(tensor.dtype), tensor.bytes / element_count(tensor.shape));
  const Box origin = resolve(destination.selection->box, tensor.shape);
  const Tiling tiles(destination.out->shape, static_cast<std::int64_t>(kTileBytes / element_bytes));
  for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
    const ReadRequest request{tensor.name, offset_by(tiles[tile], origin)};
    visit(checkpoint.read_new(checkpoint.select({&request, 1}))[0], subview(*destination.out, tiles[tile]));
  }
}

/// The position of the first element of `out` that is not as `stored`.
std::optional<std::int64_t> first_unlike(const Tensor& stored, const MutableTensorView& out) {
  const auto position_of_mismatch = [](auto a, auto b, std::size_t per_element) -> std::optional<std::int64_t> {
    if (std::equal(a.begin(), a.end(), b.begin())) {
      return std::nullopt;
    }
    return (std::ranges::mismatch(a, b).in1 - a.begin()) / per_element;
  };
  const Tensor copy = is_dense(out) ? Tensor() : Tensor::copy_of(out);
  const void* present = is_dense(out) ? out.data : copy.data();
  if (holds_strings(out.dtype)) {
    const std::span<const std::string> strings = stored.values<std::string>();
    return position_of_mismatch(strings, std::span(static_cast<const std::string*>(present), strings.size()), 1);
  }
  const std::size_t size = byte_size(out.dtype, out.shape);
  return position_of_mismatch(std::span(static_cast<const unsigned char*>(stored.data()), size),
                              std::span(static_cast<const unsigned char*>(present), size), element_size(out.dtype));
}

std::string destination_text(const SharedDestination& destination) {
  const auto& [tensor, box, pieces] = *destination.selection;
  return quote(tensor->name) + (box.empty() || covers(box, tensor->shape) ? "" : " " + slice_text(box));
}

/// `element` of `loser` is not as stored, so the last of `written` to touch it has overwritten it.
[[noreturn]] void throw_disagreement(const std::string& path, const SharedDestination& loser, const char* element,
                                     std::span<const SharedDestination> written) {
  const auto winner = std::find_if(written.rbegin(), written.rend(), [&](const SharedDestination& other) {
    return touches(*other.out, element, element_size(loser.out->dtype));
  });
  if (winner == written.rend() || winner->out == loser.out) {
    throw InvalidArgumentError(
        fmt::format("{}: tensor {}: elements of its destination share memory, but their stored values differ", path,
                    destination_text(loser)));
  }
  const auto [first, second] = std::minmax(loser, *winner, [](const auto& a, const auto& b) { return a.out < b.out; });
  throw InvalidArgumentError(fmt::format(
      "{}: the destinations of the tensors {} and {} share memory, but their stored values differ; give each "
      "its own memory, or read only one of them",
      path, destination_text(first), destination_text(second)));
}

}  // namespace

void read_into_shared_memory(const OpenCheckpoint& checkpoint, std::span<const OpenCheckpoint::Selection> selections,
                             std::span<const MutableTensorView> outs, std::span<const std::size_t> group) {
  std::vector<SharedDestination> written;
  for (const std::size_t member : group) {
    const MutableTensorView& out = outs[member];
    if (!written.empty() && is_same_view(out, *written.back().out)) {
      continue;
    }
    written.push_back({&selections[member], &out});
    if (may_overlap_itself(out)) {
      for_each_stored_tile(checkpoint, written.back(), [](const Tensor& stored, const MutableTensorView& part) {
        copy_elements(stored.view(), part);
      });
    } else {
      const OpenCheckpoint::Target target{out.data, out.strides.empty() ? nullptr : &out.strides};
      checkpoint.read_apart(selections.subspan(member, 1), {&target, 1});
    }
  }

  for (const std::size_t member : group) {
    const SharedDestination destination{&selections[member], &outs[member]};
    if (destination.out == written.back().out && !may_overlap_itself(*destination.out)) {
      continue;
    }
    for_each_stored_tile(checkpoint, destination, [&](const Tensor& stored, const MutableTensorView& part) {
      if (const std::optional<std::int64_t> position = first_unlike(stored, part)) {
        throw_disagreement(checkpoint.location().path, destination, address_of_element(part, *position), written);
      }
    });
  }
}

}  // namespace tensorkeep
