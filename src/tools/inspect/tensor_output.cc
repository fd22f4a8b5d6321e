#include "tools/inspect/tensor_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <complex>

#include "codec/npy.h"
#include "core/errors.h"
#include "core/parallel.h"
#include "core/text.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/common/destination.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

template <typename Number, typename Spell>
std::vector<std::string> spell_as(const Tensor& tile, const Spell& spell) {
  Tensor wide(dtype_of<Number>(), tile.shape());
  cast_elements(tile.dtype(), tile.data(), wide.dtype(), wide.data(), element_count(tile.shape()));
  std::vector<std::string> words;
  std::ranges::transform(wide.values<Number>(), std::back_inserter(words), spell);
  return words;
}

/// Each element as text that loses nothing.
std::vector<std::string> spell_elements(const Tensor& tile) {
  const auto plainly = [](auto value) { return fmt::to_string(value); };
  const auto as_complex = [](auto value) { return fmt::format("{}{:+}j", value.real(), value.imag()); };
  switch (traits_of(tile.dtype()).kind) {
    case NumberKind::kFloat:
      return tile.dtype() == DType::kFloat64 ? spell_as<double>(tile, plainly) : spell_as<float>(tile, plainly);
    case NumberKind::kComplex:
      return tile.dtype() == DType::kComplex128 ? spell_as<std::complex<double>>(tile, as_complex)
                                                : spell_as<std::complex<float>>(tile, as_complex);
    case NumberKind::kSigned:
      return spell_as<std::int64_t>(tile, plainly);
    case NumberKind::kUnsigned:
      return spell_as<std::uint64_t>(tile, plainly);
    case NumberKind::kBool:
      return spell_as<std::uint8_t>(tile, [](std::uint8_t value) { return value != 0 ? "true" : "false"; });
    default:
      std::vector<std::string> words;
      std::ranges::transform(tile.values<std::string>(), std::back_inserter(words),
                             [](const std::string& text) { return fmt::format("{:?}", text); });
      return words;
  }
}

}  // namespace

TensorOutput::TensorOutput(std::string_view path, std::string_view name, std::string_view index, IoOptions io)
    : io_(std::move(io)),
      tensors_(open_for_tool(path, io_), Description::DamagedGraph::kGoByKeys),
      tensor_(tensors_.info(tensors_.require(name))),
      part_(with_context([&] { return context(); }, [&] { return parse_index(index, tensor_.shape); })) {}

void TensorOutput::write_text(std::int64_t most, const Sink& sink) const {
  constexpr std::int64_t kTextTileElements = std::int64_t{1} << 17U;
  const std::int64_t shown = std::min(size(), most);
  const std::size_t rank = part_.shape.size();
  const std::int64_t row = rank >= 1 ? part_.shape[rank - 1] : 1;
  const std::int64_t matrix = rank >= 3 ? row * part_.shape[rank - 2] : size();
  std::int64_t printed = 0;
  for_each_tile(kTextTileElements, [&](const Tensor& tile) {
    std::string text;
    for (const std::string& word : spell_elements(tile)) {
      if (printed < shown) {
        text += word;
        ++printed;
        text += printed == shown ? "\n" : printed % matrix == 0 ? "\n\n" : printed % row == 0 ? "\n" : " ";
      }
    }
    sink(text);
    return printed < shown;
  });
}

void TensorOutput::write_npy(const Sink& sink) const {
  constexpr std::int64_t kNpyTileElements = std::int64_t{1} << 21U;
  const std::string header = npy_header();
  Progress progress(io_, byte_size(tensor_.dtype, part_.shape));
  sink(header);
  for_each_tile(kNpyTileElements, [&](const Tensor& tile) {
    const std::string_view bytes(static_cast<const char*>(tile.data()), byte_size(tile.dtype(), tile.shape()));
    sink(bytes);
    progress.advance(bytes.size());
    return true;
  });
}

void TensorOutput::save_npy(const std::string& path, bool force) const {
  const std::uint64_t size = npy_header().size() + byte_size(tensor_.dtype, part_.shape);
  check_destination(path, Format::kNpz, {&tensors_.reader(), 1}, force, io_);
  const std::shared_ptr<Storage> storage = storage_for(path, io_);
  make_folders(*storage, folder_of(path), true);
  PendingFile pending(*storage, path, size, true);
  std::uint64_t written = 0;
  write_npy([&](std::string_view bytes) {
    pending.file().write(written, bytes);
    written += bytes.size();
  });
  pending.publish();
}

std::string TensorOutput::context() const {
  return tensors_.with_names(fmt::format("{}: tensor {}", tensors_.reader().path(), quote(tensor_.name)));
}

std::string TensorOutput::npy_header() const {
  std::optional<std::string> header = format::npy_header(tensor_.dtype, part_.shape);
  if (!header) {
    throw UnsupportedError(fmt::format("{}: a .npy file cannot hold {}; print it as text, or read it in Python",
                                       context(), dtype_name(tensor_.dtype)));
  }
  return std::move(*header);
}

void TensorOutput::for_each_tile(std::int64_t tile_elements, const std::function<bool(const Tensor&)>& visit) const {
  const Box& box = part_.box;
  const Tiling tiles(shape_of(box), tile_elements);
  // An empty part is still read, so that an unreadable tensor says so.
  for (std::int64_t tile = 0; tile < std::max<std::int64_t>(tiles.size(), 1); ++tile) {
    const Box part = tiles.size() == 0 ? box : offset_by(tiles[tile], box);
    if (!visit(tensors_.naming_errors([&] { return tensors_.reader().read(tensor_.name, part); }))) {
      return;
    }
  }
}

}  // namespace tensorkeep
