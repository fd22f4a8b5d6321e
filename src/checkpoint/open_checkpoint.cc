#include "checkpoint/open_checkpoint.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "checkpoint/shared_destinations.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "engine/read/piece_mapper.h"
#include "folder/archive_contents.h"
#include "formats/table.h"
#include "storage/files.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"
#include "tensor/overlap.h"

namespace tensorkeep {
namespace {

/// A file that no format recognises goes to the likeliest one, whose guesses are beside the point if it is plainly of
/// another kind.
std::unique_ptr<Source> open_source(const std::shared_ptr<Storage>& storage, const Location& location) {
  const FormatDriver& driver = driver_of(location.format);
  try {
    return driver.open(storage, location);
  } catch (const CorruptError&) {
    const std::optional<ForeignFile> foreign = identify_foreign_file(*storage, location.path);
    if (foreign && !foreign->is_blank && !driver.has_bare_data() &&
        !test_file(*storage, location.path, driver.recognises)) {
      throw CorruptError(fmt::format("{}: it is {}; {}", location.path, foreign->what, foreign->next_step));
    }
    throw;
  }
}

/// Checks pieces against the sizes of their files, opening each file once.
class FileSizes {
 public:
  explicit FileSizes(const FileTable& files) : files_(files) {}

  void require(const TensorInfo& tensor, const format::Piece& piece) {
    try {
      auto known = sizes_.find(piece.file);
      if (known == sizes_.end()) {
        known = sizes_.emplace(piece.file, files_.open(piece.file)->status().size).first;
      }
      require_range(known->second, piece.offset, piece.size);
    } catch (const Error& error) {
      files_.rethrow_about(piece.file, tensor.name, error);
    }
    pieces_.push_back(&piece);
  }

  /// The entries of a V2 index may share bytes. Throws if those required so far make far more of them than there are.
  void refuse_inflation(const std::string& path) {
    std::uint64_t stored = 0;
    for (const auto& [file, size] : sizes_) {
      stored += size;
    }
    const auto is_inflated = [&] {
      std::uint64_t claimed = 0;
      return std::ranges::any_of(pieces_, [&](const format::Piece* piece) {
        return (claimed += piece->size) > limits::kFreelySharedBytes && claimed / limits::kSharing > stored;
      });
    };
    if (!is_inflated()) {
      return;
    }
    // Asking for one piece many times is the caller's own choice.
    std::ranges::sort(pieces_);
    pieces_.erase(std::unique(pieces_.begin(), pieces_.end()), pieces_.end());
    if (is_inflated()) {
      throw UnsupportedError(
          fmt::format("{}: its index uses the same {} of data over and over, past the limit of {} times", path,
                      size_text(stored), limits::kSharing));
    }
  }

 private:
  const FileTable& files_;
  std::unordered_map<std::uint32_t, std::uint64_t> sizes_;
  std::vector<const format::Piece*> pieces_;
};

}  // namespace

Reader OpenCheckpoint::open(const std::shared_ptr<Storage>& storage, Location location, const ReadOptions& options) {
  Location found = location;
  const auto open_inside = [&](const std::shared_ptr<Storage>& contents) {
    found = locate_in_archive(*contents, location, options.io);
    return open_source(contents, found);
  };
  const FormatDriver& driver = driver_of(location.format);
  std::unique_ptr<Source> source = driver.open_archive != nullptr
                                       ? driver.open_archive(storage, location.path, open_inside)
                                       : open_source(storage, location);
  if (const Annotations* annotations = source->annotations()) {
    for (const std::string& warning : annotations->warnings) {
      warn(options.io, fmt::format("{}: {}", found.path, warning));
    }
  }
  const auto checkpoint = std::make_shared<OpenCheckpoint>(std::move(found), std::move(source), options);
  checkpoint->asked_ = std::move(location);
  return Reader(checkpoint);
}

Reader OpenCheckpoint::open_with(std::unique_ptr<Source> source, Location location, const ReadOptions& options) {
  return Reader(std::make_shared<const OpenCheckpoint>(std::move(location), std::move(source), options));
}

OpenCheckpoint::OpenCheckpoint(Location location, std::unique_ptr<Source> source, ReadOptions options)
    : asked_(location), location_(std::move(location)), source_(std::move(source)), options_(std::move(options)) {}

const TensorInfo* OpenCheckpoint::find(std::string_view name) const {
  const std::span<const TensorInfo> tensors = source_->catalogue().tensors();
  const auto found = std::ranges::lower_bound(tensors, name, std::less<>(), &TensorInfo::name);
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

const TensorInfo& OpenCheckpoint::info(std::string_view name) const {
  if (const TensorInfo* tensor = find(name)) {
    return *tensor;
  }
  std::vector<std::string_view> names;
  for (const TensorInfo& tensor : source_->catalogue().tensors()) {
    names.push_back(tensor.name);
  }
  throw NotFoundError(
      fmt::format("{}: there is no tensor {}{}", location_.path, quote(name), suggest_names(name, names)));
}

std::vector<OpenCheckpoint::Selection> OpenCheckpoint::select(std::span<const ReadRequest> requests) const {
  const std::span<const TensorInfo> tensors = source_->catalogue().tensors();
  std::vector<Selection> selections;
  selections.reserve(requests.size());
  // Requests often follow the catalogue, which saves the search.
  std::size_t next = 0;
  for (const ReadRequest& request : requests) {
    const TensorInfo& tensor =
        next < tensors.size() && tensors[next].name == request.name ? tensors[next] : info(request.name);
    next = &tensor - tensors.data() + 1;
    selections.push_back(with_context([&] { return fmt::format("{}: tensor {}", location_.path, quote(tensor.name)); },
                                      [&] { return select_one(tensor, request.slice); }));
  }
  try {
    FileSizes sizes(source_->files());
    for (const Selection& selection : selections) {
      const std::span<const format::Piece> pieces = pieces_of(*selection.tensor);
      if (selection.tensor->slices.empty()) {
        sizes.require(*selection.tensor, pieces[0]);
      }
      for (const std::size_t piece : selection.pieces) {
        sizes.require(*selection.tensor, pieces[piece]);
      }
    }
    // The pieces of a block are all of that block, however many share it. Annotated formats have a limit of their own.
    if (!driver_of(location_.format).checks_blocks && source_->annotations() == nullptr) {
      sizes.refuse_inflation(location_.path);
    }
  } catch (const Error& error) {
    rethrow_explained(error);
  }
  return selections;
}

void OpenCheckpoint::read(std::span<const Selection> selections, std::span<const Target> targets) const {
  std::vector<MutableTensorView> outs;
  outs.reserve(targets.size());
  for (std::size_t index = 0; index < targets.size(); ++index) {
    const auto [data, strides] = targets[index];
    outs.push_back(
        {selections[index].tensor->dtype, selections[index].shape(), data, strides == nullptr ? Strides() : *strides});
  }
  const std::vector<std::vector<std::size_t>> groups = find_sharing_groups(outs);
  if (groups.empty()) {
    read_apart(selections, targets);
    return;
  }
  // These come first, so that a disagreement among them leaves the other targets as they were.
  std::vector<bool> is_filled(targets.size());
  for (const std::vector<std::size_t>& group : groups) {
    read_into_shared_memory(*this, selections, outs, group);
    std::ranges::for_each(group, [&](std::size_t member) { is_filled[member] = true; });
  }
  std::vector<Selection> other_selections;
  std::vector<Target> other_targets;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    if (!is_filled[index]) {
      other_selections.push_back(selections[index]);
      other_targets.push_back(targets[index]);
    }
  }
  read_apart(other_selections, other_targets);
}

void OpenCheckpoint::read_apart(std::span<const Selection> selections, std::span<const Target> targets) const {
  std::vector<PieceRead> reads;
  reads.reserve(selections.size());
  for (std::size_t index = 0; index < selections.size(); ++index) {
    plan_reads(selections[index], targets.empty() ? Target{} : targets[index], reads);
  }
  std::uint64_t total = 0;
  for (const PieceRead& read : reads) {
    total += read.slice == nullptr && read.region.empty() ? read.tensor->bytes : read.bytes_of(read.wanted_count());
  }
  Progress progress(options_.io, total);
  try {
    source_->read(reads, options_, progress);
  } catch (const Error& error) {
    rethrow_explained(error);
  }
}

std::vector<Tensor> OpenCheckpoint::read_new(std::span<const Selection> selections) const {
  std::vector<TensorType> types;
  types.reserve(selections.size());
  for (const Selection& selection : selections) {
    types.push_back({selection.tensor->dtype, selection.shape()});
  }
  std::vector<Tensor> tensors = allocate_tensors(std::move(types));
  std::vector<Target> targets;
  targets.reserve(tensors.size());
  for (Tensor& tensor : tensors) {
    targets.push_back({tensor.data()});
  }
  read_apart(selections, targets);
  return tensors;
}

std::vector<MappedTensor> OpenCheckpoint::map(std::span<const Selection> selections) const {
  std::vector<MappedTensor> results(selections.size());
  std::vector<Selection> unmapped;
  try {
    PieceMapper mapper(source_->files());
    for (std::size_t index = 0; index < selections.size(); ++index) {
      const TensorInfo& tensor = *selections[index].tensor;
      if (source_->stores_plain_numbers() && selections[index].box.empty() && tensor.slices.empty()) {
        results[index] = mapper.map(tensor, pieces_of(tensor)[0]);
      }
      if (!results[index].owner) {
        unmapped.push_back(selections[index]);
      }
    }
    mapper.verify(options_.io);
  } catch (const Error& error) {
    rethrow_explained(error);
  }
  std::vector<Tensor> copies = read_new(unmapped);
  auto copy = copies.begin();
  for (MappedTensor& result : results) {
    if (!result.owner) {
      result = {copy->view(), std::make_shared<const Tensor>(*copy)};
      ++copy;
    }
  }
  return results;
}

const SliceMap& OpenCheckpoint::slice_map(const TensorInfo& tensor) const {
  return slice_maps_.get(&tensor, [&] { return SliceMap(tensor); });
}

std::span<const format::Piece> OpenCheckpoint::pieces_of(const TensorInfo& tensor) const {
  return source_->catalogue().pieces(&tensor - source_->catalogue().tensors().data());
}

OpenCheckpoint::Selection OpenCheckpoint::select_one(const TensorInfo& tensor, const Slice& slice) const {
  pieces_of(tensor);  // Throws if the tensor is unreadable.
  Selection selection{&tensor};
  if (!slice.empty() || !tensor.slices.empty()) {
    selection.box = resolve(slice, tensor.shape);
  }
  if (!tensor.slices.empty()) {
    selection.pieces = slice_map(tensor).covering(selection.box);
  } else if (covers(selection.box, tensor.shape)) {
    selection.box.clear();
  }
  return selection;
}

void OpenCheckpoint::plan_reads(const Selection& selection, const Target& target, std::vector<PieceRead>& reads) const {
  const TensorInfo& tensor = *selection.tensor;
  const std::span<const format::Piece> pieces = pieces_of(tensor);
  if (tensor.slices.empty()) {
    if (volume(selection.box) > 0) {
      reads.push_back({&tensor, pieces.data(), nullptr, &tensor.shape, selection.box, target.data,
                       target.strides == nullptr ? Strides() : *target.strides});
    }
    return;
  }
  const SliceMap& map = slice_map(tensor);
  const MutableTensorView out{tensor.dtype, selection.shape(), target.data,
                              target.strides == nullptr ? Strides() : *target.strides};
  for (const std::size_t slice : selection.pieces) {
    const Box common = intersect(selection.box, map.box(slice)).value_or(Box());
    PieceRead read{&tensor, &pieces[slice], &tensor.slices[slice], &map.shape(slice)};
    if (common != map.box(slice)) {
      read.region = relative_to(common, map.box(slice));
    }
    if (out.data != nullptr) {
      MutableTensorView part = subview(out, relative_to(common, selection.box));
      read.out = part.data;
      read.out_strides = is_dense(part) ? Strides() : std::move(part.strides);
    }
    reads.push_back(std::move(read));
  }
}

void OpenCheckpoint::rethrow_explained(const Error& error) const {
  bool replaced = false;
  try {
    replaced = source_->replaced();
  } catch (const Error&) {
    // Storage that cannot answer is one more symptom of the error at hand.
  }
  if (replaced) {
    // The new checkpoint's bytes fail the old one's checksums, which is no sign of damage.
    const bool is_telling = dynamic_cast<const CorruptError*>(&error) == nullptr;
    throw NotFoundError(fmt::format("{}: the checkpoint was replaced or removed after it was opened; open it again{}",
                                    location_.path, is_telling ? fmt::format(" ({})", error.what()) : ""));
  }
  throw;
}

}  // namespace tensorkeep
