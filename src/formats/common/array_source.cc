#include "formats/common/array_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/errors.h"
#include "core/text.h"
#include "engine/read/raw_reader.h"
#include "formats/common/band_cache.h"
#include "formats/common/format_limits.h"
#include "tensor/allocation.h"

namespace tensorkeep {
namespace {

/// Graphs and pickles may give one name to several tensors. The first keeps it.
void make_names_unique(std::vector<StoredArray>& arrays) {
  limits::EntryBudget budget;
  std::unordered_map<std::string, std::size_t> uses;
  for (const StoredArray& array : arrays) {
    budget.add(array.info.name.size());
    uses.emplace(array.info.name, 0);
  }
  for (StoredArray& array : arrays) {
    std::size_t& use = uses[array.info.name];
    const std::string wanted = array.info.name;
    while (++use > 1 && !uses.emplace(array.info.name = fmt::format("{}#{}", wanted, use), 1).second) {
    }
  }
}

/// A readable name that is missing, or that several tensors would share, gives way to the key.
void make_labels_unique(ParsedFile& parsed) {
  std::vector<Annotations::Label>& labels = parsed.annotations.labels;
  std::unordered_map<std::string, std::size_t> uses;
  for (std::size_t index = 0; index < labels.size(); ++index) {
    const std::string& key = parsed.arrays[index].info.name;
    ++uses[key];
    uses[labels[index].readable] += labels[index].readable == key ? 0 : 1;
  }
  for (std::size_t index = 0; index < labels.size(); ++index) {
    if (labels[index].readable.empty() || uses[labels[index].readable] > 1) {
      labels[index].readable = parsed.arrays[index].info.name;
    }
  }
}

/// Gives every tensor that `annotations` mention a new position.
void renumber(Annotations& annotations, const std::function<std::size_t(std::size_t)>& position) {
  for (Annotations::Label& label : annotations.labels) {
    if (label.average_of) {
      label.average_of = position(*label.average_of);
    }
  }
  for (Annotations::Layer& layer : annotations.layers) {
    std::ranges::transform(layer.tensors, layer.tensors.begin(), position);
  }
}

class ArraySource : public Source {
 public:
  ArraySource(std::shared_ptr<MemberStorage> members, ParsedFile parsed)
      : members_(std::move(members)),
        files_(members_, [this](std::uint32_t member) { return members_->member(member).path; }),
        little_endian_(files_),
        big_endian_(files_, /*big_endian=*/true),
        flaws_(std::move(parsed.flaws)) {
    make_names_unique(parsed.arrays);
    make_labels_unique(parsed);
    std::vector<std::size_t> order(parsed.arrays.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t at) -> const std::string& { return parsed.arrays[at].info.name; });

    std::vector<Annotations::Label> labels = std::move(parsed.annotations.labels);
    annotations_ = std::move(parsed.annotations);
    annotations_.warnings = std::move(parsed.warnings);
    std::vector<std::size_t> positions(order.size());
    catalogue_.reserve(order.size());
    for (const std::size_t index : order) {
      positions[index] = layouts_.size();
      add(std::move(parsed.arrays[index]));
      if (!labels.empty()) {
        annotations_.labels.push_back(std::move(labels[index]));
      }
    }
    renumber(annotations_, [&](std::size_t index) { return positions[index]; });
    limits::require_modest_expansion(members_->outer_bytes(), total_bytes_);
  }

  const format::Catalogue& catalogue() const override { return catalogue_; }
  const FileTable& files() const override { return files_; }
  const Annotations* annotations() const override { return &annotations_; }
  std::vector<Problem> flaws() const override { return flaws_; }
  bool stores_plain_numbers() const override { return is_plain_; }
  bool replaced() const override { return members_->replaced(); }

  bool has_outer_checksum(const format::Piece& piece) const override {
    return members_->member(piece.file).is_checked() || checked_pieces_.contains({piece.file, piece.offset});
  }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    std::vector<PieceRead> little;
    std::vector<PieceRead> big;
    std::vector<const PieceRead*> decoded;
    std::vector<MemberStorage::Use> uses;
    for (const PieceRead& read : reads) {
      if (const Layout& layout = layout_of(read); layout.decode) {
        decoded.push_back(&read);
      } else {
        (layout.big_endian ? big : little).push_back(read);
      }
      if (read.region.empty() || options.verify_partial_reads) {
        uses.push_back({read.piece->file, read.tensor->name});
      }
    }
    little_endian_.read(little, options, progress);
    big_endian_.read(big, options, progress);
    parallel_for(decoded.size(), request_threads(options.io, members_->traits()),
                 [&](std::size_t index, Scratch&) { decode(*decoded[index], progress); });
    members_->check(std::move(uses), options.io, progress);
  }

 private:
  struct Layout {
    BoxDecoder decode;
    bool big_endian;
  };

  void add(StoredArray array) {
    const std::exception_ptr defect = format::defect_of([&] {
      const std::uint64_t bytes = byte_size(array.info.dtype, array.info.shape);
      array.info.bytes = holds_strings(array.info.dtype) ? array.info.bytes : bytes;
    });
    if (defect) {
      array.info.shape.clear();
    }
    if (array.defect || defect) {
      catalogue_.add_unreadable(std::move(array.info), array.defect ? array.defect : defect);
    } else {
      is_plain_ = is_plain_ && !array.decode && !array.big_endian && members_->member(array.piece.file).is_whole_file;
      // A tensor past the end of a cut file is refused on its own, before any memory is taken for it.
      const std::uint64_t member_size = members_->member(array.piece.file).size;
      if (array.piece.offset <= member_size && array.piece.size <= member_size - array.piece.offset) {
        const std::uint64_t bytes =
            std::max({byte_size(array.info.dtype, array.info.shape), array.info.bytes, array.decoded_bytes});
        total_bytes_ += std::min(bytes, UINT64_MAX - total_bytes_);
      }
      if (array.is_checked) {
        checked_pieces_.emplace(array.piece.file, array.piece.offset);
      }
      catalogue_.add(std::move(array.info), {&array.piece, 1});
    }
    layouts_.push_back({std::move(array.decode), array.big_endian});
  }

  const Layout& layout_of(const PieceRead& read) const { return layouts_[read.tensor - catalogue_.tensors().data()]; }

  /// Goes tile by tile if the values are only to be checked, so that this needs little memory.
  void decode(const PieceRead& read, Progress& progress) const {
    constexpr std::int64_t kCheckedTileBytes = std::int64_t{32} << 20U;
    const DType dtype = read.tensor->dtype;
    const Box box = resolve(read.region, *read.shape);
    const auto decode_box = [&](const Box& part, const MutableTensorView& out) {
      // A part of a transposed tensor is scattered over all of its member. To check those very bytes, the rest would
      // have to be fetched again for every part, so parts rely on one pass over the member.
      const bool is_recorded = covers(part, *read.shape);
      try {
        layout_of(read).decode(*members_->open_file(read.piece->file, is_recorded), part, out);
      } catch (const Error& error) {
        rethrow_about_member(files_.path(read.piece->file), read.tensor->name, error);
      }
    };
    if (read.out != nullptr && volume(box) > 0) {
      bands_.read(*read.tensor, box, {dtype, shape_of(box), read.out, read.out_strides}, decode_box);
      progress.advance(read.bytes_of(volume(box)));
      return;
    }
    const Tiling tiles(shape_of(box), kCheckedTileBytes / static_cast<std::int64_t>(element_size(dtype)));
    for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
      decode_box(offset_by(tiles[tile], box), allocate_tensor(dtype, shape_of(tiles[tile])).mutable_view());
      progress.advance(read.bytes_of(volume(tiles[tile])));
    }
  }

  std::shared_ptr<MemberStorage> members_;
  FileTable files_;
  RawReader little_endian_;
  RawReader big_endian_;
  std::vector<Problem> flaws_;
  format::Catalogue catalogue_;
  Annotations annotations_;
  BandCache bands_;
  /// One for each tensor of the catalogue.
  std::vector<Layout> layouts_;
  std::set<std::pair<std::uint32_t, std::uint64_t>> checked_pieces_;
  bool is_plain_ = true;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_parsed(const std::shared_ptr<Storage>& storage, const std::string& path,
                                    FileParser parse) {
  const auto members = std::make_shared<MemberStorage>(storage);
  try {
    return std::make_unique<ArraySource>(members, parse(*members, path));
  } catch (const Error& error) {
    rethrow_about_member(path, "", error);
  }
}

Problem cut_short(const MemberStorage::Member& file, std::uint64_t missing) {
  return {Problem::Kind::kCutShort, file.path,
          fmt::format("it is cut short: it has {} of {} bytes", file.size, file.size + missing), "copy it again"};
}

void append_parsed(ParsedFile& whole, ParsedFile part) {
  renumber(part.annotations, [&](std::size_t index) { return whole.arrays.size() + index; });
  std::ranges::move(part.arrays, std::back_inserter(whole.arrays));
  std::ranges::move(part.annotations.labels, std::back_inserter(whole.annotations.labels));
  std::ranges::move(part.annotations.layers, std::back_inserter(whole.annotations.layers));
  std::ranges::move(part.warnings, std::back_inserter(whole.warnings));
  std::ranges::move(part.flaws, std::back_inserter(whole.flaws));
}

}  // namespace tensorkeep
