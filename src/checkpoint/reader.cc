#include "tensorkeep/reader.h"

#include <fmt/core.h>

#include <set>
#include <utility>

#include "checkpoint/open_checkpoint.h"
#include "checkpoint/staged_read.h"
#include "core/errors.h"
#include "core/text.h"
#include "folder/locate.h"
#include "storage/files.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

void require_fit(const OpenCheckpoint::Selection& selection, const MutableTensorView& out) {
  validate(out);
  const TensorInfo& tensor = *selection.tensor;
  if (out.dtype != tensor.dtype ||
      (selection.box.empty() ? out.shape != tensor.shape : !covers(selection.box, out.shape))) {
    const bool is_whole = selection.shape() == tensor.shape;
    throw MismatchError(fmt::format("{} is {} {}, but the destination is {} {}",
                                    is_whole ? "it" : "its part " + slice_text(selection.box), dtype_name(tensor.dtype),
                                    shape_text(selection.shape()), dtype_name(out.dtype), shape_text(out.shape)));
  }
}

std::vector<OpenCheckpoint::Selection> select_fitting(const Reader& reader, std::span<const ReadRequest> requests,
                                                      std::span<const MutableTensorView> outs) {
  if (requests.size() != outs.size()) {
    throw InvalidArgumentError(fmt::format("{}: there are {} but {}", reader.path(),
                                           counted(requests.size(), "request"), counted(outs.size(), "destination")));
  }
  std::vector<OpenCheckpoint::Selection> selections = OpenCheckpoint::of(reader).select(requests);
  for (std::size_t index = 0; index < outs.size(); ++index) {
    with_context([&] { return fmt::format("{}: tensor {}", reader.path(), quote(requests[index].name)); },
                 [&] { require_fit(selections[index], outs[index]); });
  }
  return selections;
}

}  // namespace

Reader Reader::open(std::string_view path, const ReadOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(path, options.io);
  std::set<std::string> warned;
  IoOptions warn_once = options.io;
  warn_once.warn = [&](const std::string& message) {
    if (warned.insert(message).second) {
      warn(options.io, message);
    }
  };
  // A save or a removal may move files between two of our looks, so nothing is missing until it is missed twice alike.
  constexpr int kAttempts = 16;
  std::string last_miss;
  for (int attempt = 1;; ++attempt) {
    try {
      Reader reader = OpenCheckpoint::open(storage, locate(*storage, path, warn_once), options);
      for (const Problem& flaw : reader.checkpoint_->source().flaws()) {
        warn(options.io, fmt::format("{}: {}; {}", flaw.file, flaw.description, flaw.next_step));
      }
      return reader;
    } catch (const NotFoundError& error) {
      if (attempt == kAttempts || std::exchange(last_miss, error.what()) == error.what()) {
        throw;
      }
    }
  }
}

Format Reader::format() const { return checkpoint_->location().format; }

const std::string& Reader::path() const { return checkpoint_->location().path; }

std::span<const TensorInfo> Reader::tensors() const { return checkpoint_->source().catalogue().tensors(); }

const TensorInfo* Reader::find(std::string_view name) const { return checkpoint_->find(name); }

const TensorInfo& Reader::info(std::string_view name) const { return checkpoint_->info(name); }

Tensor Reader::read(std::string_view name, const Slice& slice) const {
  const ReadRequest request{name, slice};
  return std::move(read_many({&request, 1})[0]);
}

void Reader::read_into(std::string_view name, const MutableTensorView& out, const Slice& slice) const {
  const ReadRequest request{name, slice};
  read_many_into({&request, 1}, {&out, 1});
}

std::vector<Tensor> Reader::read_many(std::span<const ReadRequest> requests) const {
  return checkpoint_->read_new(checkpoint_->select(requests));
}

std::vector<MappedTensor> Reader::map_many(std::span<const ReadRequest> requests) const {
  return checkpoint_->map(checkpoint_->select(requests));
}

void Reader::read_many_into(std::span<const ReadRequest> requests, std::span<const MutableTensorView> outs) const {
  const std::vector<OpenCheckpoint::Selection> selections = select_fitting(*this, requests, outs);
  std::vector<OpenCheckpoint::Target> targets;
  targets.reserve(outs.size());
  for (const MutableTensorView& out : outs) {
    targets.push_back({out.data, is_dense(out) ? nullptr : &out.strides});
  }
  checkpoint_->read(selections, targets);
}

void check_destinations(const Reader& reader, std::span<const ReadRequest> requests,
                        std::span<const MutableTensorView> outs) {
  select_fitting(reader, requests, outs);
}

void Reader::check(std::span<const ReadRequest> requests) const {
  checkpoint_->read_apart(checkpoint_->select(requests), {});
}

bool Reader::replaced() const { return checkpoint_->source().replaced(); }

}  // namespace tensorkeep
