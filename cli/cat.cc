#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <complex>

#include "cli/output.h"
#include "cli/subcommands.h"
#include "codec/npy.h"
#include "core/errors.h"
#include "core/parallel.h"
#include "core/text.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tensorkeep/reader.h"
#include "tools/common/destination.h"
#include "tools/common/tensor_aliases.h"
#include "tools/common/tool_input.h"
#include "tools/inspect/numpy_index.h"

namespace tensorkeep::cli {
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

class CatSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"cat", "Print one tensor or a part of it, or write it as .npy",
            R"(Text has a line for each row of the last axis, and an empty line between matrices.

Examples:
  tensorkeep cat run global_step
  tensorkeep cat run dense/kernel --slice 0:4,:
  tensorkeep cat run dense/kernel --npy kernel.npy)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    arguments.option("NAME", "NAME", name_, "The tensor, as 'ls' shows it");
    arguments.option("--slice", "INDEX", index_,
                     "A part, as in NumPy (0:4,:) with no step, or as a shape_and_slice string");
    arguments.option("--npy", "FILE", npy_path_, "Write NumPy's format to FILE, or for - to standard output");
    arguments.flag("--all", all_, "On a terminal, go on past the first 1000 values");
    arguments.flag("--force", force_, "Replace FILE if it exists");
  }

  int run(const IoOptions& io) override {
    const Reader reader = open_for_tool(path_, io);
    if (const TensorInfo* meant = reader.find(name_) != nullptr ? nullptr : TensorAliases(reader).find(name_)) {
      name_ = meant->name;
    }
    const TensorInfo& tensor = reader.info(name_);
    const auto describe = [&] { return fmt::format("{}: tensor {}", reader.path(), quote(name_)); };
    const IndexedPart part = with_context(describe, [&] { return parse_index(index_, tensor.shape); });
    if (npy_path_.empty()) {
      print_text(reader, part, io);
      return kExitFine;
    }
    const std::optional<std::string> header = format::npy_header(tensor.dtype, part.shape);
    if (!header) {
      throw UnsupportedError(fmt::format("{}: a .npy file cannot hold {}; print it as text, or read it in Python",
                                         describe(), dtype_name(tensor.dtype)));
    }
    write_npy(reader, part, *header, io);
    return kExitFine;
  }

 private:
  /// Passes `box` to `visit` in row-major order, until that returns false.
  void for_each_tile(const Reader& reader, const Box& box, std::int64_t tile_elements,
                     const std::function<bool(const Tensor&)>& visit) const {
    const Tiling tiles(shape_of(box), tile_elements);
    // An empty part is still read, so that an unreadable tensor says so.
    for (std::int64_t tile = 0; tile < std::max<std::int64_t>(tiles.size(), 1); ++tile) {
      if (!visit(reader.read(name_, tiles.size() == 0 ? box : offset_by(tiles[tile], box)))) {
        return;
      }
    }
  }

  void print_text(const Reader& reader, const IndexedPart& part, const IoOptions& io) const {
    constexpr std::int64_t kScreenful = 1000;
    constexpr std::int64_t kTextTileElements = std::int64_t{1} << 17U;
    const std::int64_t total = element_count(part.shape);
    const std::int64_t shown = all_ || isatty(STDOUT_FILENO) == 0 ? total : std::min(total, kScreenful);
    const std::size_t rank = part.shape.size();
    const std::int64_t row = rank >= 1 ? part.shape[rank - 1] : 1;
    const std::int64_t matrix = rank >= 3 ? row * part.shape[rank - 2] : total;
    std::int64_t printed = 0;
    for_each_tile(reader, part.box, kTextTileElements, [&](const Tensor& tile) {
      std::string text;
      for (const std::string& word : spell_elements(tile)) {
        if (printed < shown) {
          text += word;
          ++printed;
          text += printed == shown ? "\n" : printed % matrix == 0 ? "\n\n" : printed % row == 0 ? "\n" : " ";
        }
      }
      print(text);
      return printed < shown;
    });
    if (shown < total) {
      warn(io, fmt::format("these are the first {} of {} values; use --slice or --all for more", shown, total));
    }
  }

  void write_npy(const Reader& reader, const IndexedPart& part, const std::string& header, const IoOptions& io) const {
    constexpr std::int64_t kNpyTileElements = std::int64_t{1} << 21U;
    const std::uint64_t size = header.size() + byte_size(reader.info(name_).dtype, part.shape);
    std::shared_ptr<Storage> storage;
    std::optional<PendingFile> pending;
    if (npy_path_ != "-") {
      check_destination(npy_path_, Format::kNpz, {&reader, 1}, force_, io);
      storage = storage_for(npy_path_, io);
      make_folders(*storage, folder_of(npy_path_), true);
      pending.emplace(*storage, npy_path_, size, true);
    }
    Progress progress(io, size);
    std::uint64_t written = 0;
    const auto put = [&](std::string_view bytes) {
      if (pending) {
        pending->file().write(written, bytes);
      } else {
        print(bytes);
      }
      written += bytes.size();
      progress.advance(bytes.size());
      return true;
    };
    put(header);
    for_each_tile(reader, part.box, kNpyTileElements, [&](const Tensor& tile) {
      return put({static_cast<const char*>(tile.data()), byte_size(tile.dtype(), tile.shape())});
    });
    if (pending) {
      pending->publish();
    }
  }

  std::string path_;
  std::string name_;
  std::string index_;
  std::string npy_path_;
  bool all_ = false;
  bool force_ = false;
};

}  // namespace

void add_cat_subcommand(Subcommands& all) { all.push_back(std::make_unique<CatSubcommand>()); }

}  // namespace tensorkeep::cli
