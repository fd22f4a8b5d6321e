#include "tensorkeep/writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "engine/write/write_plan.h"
#include "folder/commit.h"
#include "folder/shared_files.h"
#include "formats/table.h"
#include "group/group_writer.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensor/dtypes.h"

namespace tensorkeep {
namespace {

void check_write_options(const std::string& path, const WriteOptions& options) {
  if (const std::string name = base_name(path); name.empty() || name == "." || name == "..") {
    throw InvalidArgumentError(fmt::format("{} does not name a checkpoint; add a name for it, as in {}", quote(path),
                                           quote(join_path(path, "model"))));
  }
  if (options.shards < 0 || options.shards > limits::kShards) {
    throw InvalidArgumentError(
        fmt::format("{}: the number of shards is {}, but must be from 1 to {}", path, options.shards, limits::kShards));
  }
  if (options.shards != 0 && options.max_shard_bytes != 0) {
    throw InvalidArgumentError(fmt::format("{}: give the number of shards or their largest size, not both", path));
  }
  if (const FormatWriter& writer = writer_of(options.format); options.group && !writer.holds_objects) {
    throw InvalidArgumentError(
        fmt::format("{}: a group of processes can write only V2, not {}", path, format_name(options.format)));
  }
  if (options.incremental || !options.base.empty()) {
    if (!writer_of(options.format).reuses_files) {
      throw InvalidArgumentError(
          fmt::format("{}: only V2 can be saved incrementally, not {}", path, format_name(options.format)));
    }
    if (options.shards != 0) {
      throw InvalidArgumentError(fmt::format(
          "{}: an incremental save chooses the number of shards itself; give their largest size instead", path));
    }
  }
  if (!options.metadata.empty() && !writer_of(options.format).holds_metadata) {
    throw UnsupportedError(fmt::format("{}: {} cannot hold metadata", path, format_name(options.format)));
  }
}

void refuse_foreign_dtype(const WriteItem& item, Format format) {
  if (driver_of(format).is_tensorflows && !is_in_tensorflow(item.dtype())) {
    throw UnsupportedError(
        fmt::format("tensor {}: TensorFlow has no {}, so {} cannot hold it; cast it, or use safetensors",
                    quote(item.name()), dtype_name(item.dtype()), format_name(format)));
  }
}

/// An uneven split may leave a slice with no elements. It adds nothing to a tensor that has some.
void drop_needless_slices(std::vector<WriteItem>& items) {
  const auto is_empty_slice = [](const WriteItem& item) {
    return !item.slice().empty() && element_count(item.shape()) == 0;
  };
  if (std::ranges::none_of(items, is_empty_slice)) {
    return;
  }
  std::set<std::string> with_elements;
  for (const WriteItem& item : items) {
    if (element_count(item.shape()) > 0) {
      with_elements.insert(item.name());
    }
  }
  std::erase_if(items,
                [&](const WriteItem& item) { return is_empty_slice(item) && with_elements.contains(item.name()); });
}

std::string write_alone(WritePlan plan) {
  drop_needless_slices(plan.items);
  with_context([&] { return plan.path; },
               [&] {
                 check_pieces(plan.items);
                 if (!plan.options.allow_holes) {
                   refuse_holes(plan.items);
                 }
               });
  resolve_base(plan);
  const std::shared_ptr<Storage> storage = plan.storage;
  const Format format = plan.options.format;
  Commit commit(*storage, plan.path, format, plan.options.durable);
  return writer_of(format).write(std::move(plan), commit);
}

}  // namespace

struct Writer::State {
  WritePlan plan;
  std::exception_ptr failure;
  bool committed = false;

  /// Runs one public call. The first failure sticks, so that a checkpoint with a tensor missing is never published.
  template <typename Call>
  decltype(auto) guarded(const Call& call) {
    if (failure) {
      std::rethrow_exception(failure);
    }
    if (committed) {
      throw InvalidArgumentError("this Writer has already committed its checkpoint");
    }
    try {
      return call();
    } catch (...) {
      failure = std::current_exception();
      throw;
    }
  }

  void add(std::string name, std::variant<TensorView, StreamedTensor> value, Placement placement) {
    try {
      guarded([&] {
        with_context([&] { return plan.path; },
                     [&] {
                       refuse_foreign_dtype(
                           plan.items.emplace_back(std::move(name), std::move(value), std::move(placement)),
                           plan.options.format);
                     });
      });
    } catch (const Error&) {
      // A rank that left now would keep the others waiting, so its failure is reported to all of them by `commit`.
      if (committed || !plan.options.group) {
        throw;
      }
    }
  }
};

Writer::Writer(std::string path, WriteOptions options) : state_(std::make_unique<State>()) {
  check_write_options(path, options);
  state_->plan.storage = storage_for(path, options.io);
  state_->plan.path = std::move(path);
  state_->plan.options = std::move(options);
}

Writer::~Writer() = default;
Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;

void Writer::add(std::string name, TensorView value, Placement placement) {
  state_->add(std::move(name), std::move(value), std::move(placement));
}

void Writer::add(std::string name, StreamedTensor value, Placement placement) {
  state_->add(std::move(name), std::move(value), std::move(placement));
}

void Writer::fail(std::exception_ptr reason) {
  if (!state_->failure) {
    state_->failure = std::move(reason);
  }
}

std::string Writer::commit() {
  const bool together = state_->plan.options.group && !state_->committed;
  const std::exception_ptr untold = together ? std::exchange(state_->failure, nullptr) : nullptr;
  return state_->guarded([&] {
    state_->committed = true;
    return together ? write_bundle_together(std::move(state_->plan), untold) : write_alone(std::move(state_->plan));
  });
}

}  // namespace tensorkeep
