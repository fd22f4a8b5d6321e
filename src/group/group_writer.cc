#include "group/group_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/crc32c.h"
#include "core/errors.h"
#include "core/text.h"
#include "folder/commit.h"
#include "formats/file_names.h"
#include "formats/v2/bundle_writer.h"
#include "group/group_plan.h"
#include "group/group_round.h"
#include "group/messages.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kMustShareFolder = "all ranks must save to one folder that they share";

/// Tells a file from others of its name, and is the same on every machine that sees it. An inode's number is not, so on
/// a file system it rests on samples of the contents.
std::string shard_fingerprint(Storage& storage, const std::string& path) try {
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  const FileStatus& status = file->status();
  if (!storage.traits().is_file_system && !status.version.empty()) {
    return fmt::format("{} {}", status.size, status.version);
  }
  const std::uint64_t sample = std::min<std::uint64_t>(status.size, kPageBytes);
  std::uint32_t crc = 0;
  for (const std::uint64_t offset : {std::uint64_t{0}, (status.size - sample) / 2, status.size - sample}) {
    crc = crc32c(read_range(*file, offset, sample), crc);
  }
  return fmt::format("{} {}", status.size, crc);
} catch (const NotFoundError&) {
  throw IoError(fmt::format("{}: it was removed during the save, as by a rank that gave up", path));
}

/// No slices add up to a tensor without elements, so whoever holds one of them offers that tensor whole, once.
void offer_empty_tensors_whole(std::vector<WriteItem>& items) {
  std::set<std::tuple<std::string, DType, Shape>> empty_tensors;
  std::erase_if(items, [&](const WriteItem& item) {
    const bool is_part_of_empty = element_count(item.full_shape()) == 0;
    if (is_part_of_empty) {
      empty_tensors.emplace(item.name(), item.dtype(), item.full_shape());
    }
    return is_part_of_empty;
  });
  for (const auto& [name, dtype, shape] : empty_tensors) {
    items.emplace_back(name, TensorView{dtype, shape}, Placement{});
  }
}

/// Leaves out empty slices, which may stand beside a slice that is all of their tensor.
void check_own_pieces(const std::vector<WriteItem>& items) {
  std::vector<PieceInfo> described;
  for (const WriteItem& item : items) {
    if (item.slice().empty() || element_count(item.shape()) > 0) {
      described.push_back({item.name(), item.dtype(), &item.full_shape(), &item.slice()});
    }
  }
  check_pieces(described);
}

/// One rank's part in a save. It takes three rounds, and a failure on any rank ends it on all of them:
///   plan:   rank 0 checks what the ranks hold, locks the prefix and shares the work out;
///   write:  each rank writes its shard, and rank 0 checks that it sees them all;
///   commit: every rank has shown that it is still there, and rank 0 publishes the index.
class GroupSave {
 public:
  explicit GroupSave(WritePlan plan) : plan_(std::move(plan)), group_(*plan_.options.group) {}

  std::string run(const std::exception_ptr& local_failure) {
    const std::string orders = run_round(
        group_, "planning a save", [&] { return make_offer(local_failure); },
        [&](std::vector<std::string> offers) { return make_plan(std::move(offers)); });
    try {
      run_round(
          group_, "writing a save", [&] { return write_shard(orders); },
          [&](std::vector<std::string> receipts) { return check_shards(std::move(receipts)); });
    } catch (...) {
      remove_own_shard();
      throw;
    }
    commit();
    return plan_.path;
  }

 private:
  Storage& storage() const { return *plan_.storage; }

  std::string make_offer(const std::exception_ptr& local_failure) {
    if (local_failure) {
      std::rethrow_exception(local_failure);
    }
    const auto is_placed = [](const WriteItem& item) { return item.shard() != WriteItem::kAnyShard; };
    if (plan_.options.shards != 0 || plan_.options.max_shard_bytes != 0 ||
        std::ranges::any_of(plan_.items, is_placed)) {
      throw InvalidArgumentError(
          fmt::format("{}: a group writes one shard for each rank, so shards cannot be chosen", plan_.path));
    }
    offer_empty_tensors_whole(plan_.items);
    with_context([&] { return plan_.path; }, [&] { check_own_pieces(plan_.items); });
    return encode_texts({base_name(plan_.path), encode_offer(plan_.items)});
  }

  std::string make_plan(std::vector<std::string> offers) {
    for (int rank = 0; rank < std::ssize(offers); ++rank) {
      // The folder may be mounted elsewhere on each machine, so only the names are compared.
      std::vector<std::string> offer = decode_texts(offers[rank], 2);
      offers[rank] = std::move(offer[1]);
      if (const std::string& name = offer[0]; name != base_name(plan_.path)) {
        throw InvalidArgumentError(fmt::format("{}: rank {} is saving to {} instead", plan_.path, rank, quote(name)));
      }
    }
    with_context([&] { return plan_.path; }, [&] { group_plan_ = std::make_unique<GroupPlan>(std::move(offers)); });
    commit_ = std::make_unique<Commit>(storage(), plan_.path, Format::kV2, plan_.options.durable);
    commit_->begin(group_plan_->shards());
    return encode_texts(
        {std::to_string(group_plan_->shards() + commit_->generation()), group_plan_->encode_rank_shares()});
  }

  std::string write_shard(std::string_view message) {
    const std::vector<std::string> orders = decode_texts(message, 2);
    const int staged_count = std::stoi(orders[0]);
    const RankShare share = decode_rank_share(orders[1], group_.rank(), plan_.items.size());
    if (!share.shard) {
      return {};
    }
    std::vector<const WriteItem*> items;
    std::uint64_t bytes = 0;
    for (const std::size_t position : share.items) {
      items.push_back(&plan_.items[position]);
      bytes += items.back()->bytes();
    }
    const std::string path = data_path(plan_.path, *share.shard, staged_count);
    if (group_.rank() != 0) {
      prepare_unused_name(path);
    }
    try {
      Progress progress(plan_.options.io, bytes);
      const auto create = [&](std::uint64_t size) { return storage().create(path, size, plan_.options.durable); };
      const std::string receipt = encode_receipt(write_data_file(plan_, create, items, progress));
      own_fingerprint_ = shard_fingerprint(storage(), path);
      own_path_ = path;
      return encode_texts({own_fingerprint_, receipt});
    } catch (...) {
      remove_quietly(storage(), path);
      throw;
    }
  }

  /// Rank 0 has cleared the name. A file under it belongs to a checkpoint that rank 0 knows nothing of, and must stay.
  void prepare_unused_name(const std::string& path) const {
    const std::string folder = folder_of(path);
    make_folders(storage(), folder, false);
    if (storage().status(path) &&
        std::ranges::binary_search(paths_in_folder(storage(), folder), join_path(folder, base_name(path)))) {
      throw IoError(fmt::format("{}: this file exists here but not for rank 0; {}", path, kMustShareFolder));
    }
  }

  std::string check_shards(std::vector<std::string> receipts) {
    // Besides answering for all shards at once, a listing makes a network file system forget that they were missing.
    const std::vector<std::string> present = paths_in_folder(storage(), folder_of(plan_.path));
    const int threads = thread_count(plan_.options.io.threads, storage().traits().concurrency);
    parallel_for(receipts.size(), threads, [&](std::size_t rank, Scratch&) {
      const std::optional<int> shard = group_plan_->shard_of(static_cast<int>(rank));
      if (!shard) {
        return;
      }
      const std::string path = commit_->shard_path(*shard);
      if (!std::ranges::binary_search(present, path)) {
        throw IoError(
            fmt::format("{}: rank {} wrote this file, but rank 0 cannot see it; {}", path, rank, kMustShareFolder));
      }
      const std::vector<std::string> receipt = decode_texts(receipts[rank], 2);
      if (shard_fingerprint(storage(), path) != receipt[0]) {
        throw IoError(fmt::format("{}: rank 0 sees another file than the one that rank {} wrote; {}", path, rank,
                                  kMustShareFolder));
      }
      group_plan_->add_receipt(static_cast<int>(rank), receipt[1]);
    });
    return {};
  }

  /// Rank 0 removes the shards that it can see, but this one may be elsewhere or may have been finished later.
  void remove_own_shard() const noexcept {
    try {
      if (!own_path_.empty() && !commit_ && shard_fingerprint(storage(), own_path_) == own_fingerprint_) {
        storage().remove(own_path_);
      }
    } catch (const std::exception&) {
      // It is gone already, or the next save clears it.
    }
  }

  void commit() {
    bool committed = false;
    const auto publish = [&](const std::vector<std::string>&) {
      // Destroyed here, so that the prefix is free again by the time any rank returns.
      const std::unique_ptr<Commit> commit = std::move(commit_);
      commit->publish([&](int generation) { return group_plan_->encode_index(group_plan_->shards() + generation); });
      committed = true;
      return std::string();
    };
    try {
      run_round(
          group_, "committing a save", [] { return std::string(); }, publish);
    } catch (const LostContactError& error) {
      if (committed) {
        warn(plan_.options.io, fmt::format("{}: saved, but not every rank has heard: {}", plan_.path, error.what()));
      } else if (group_.rank() == 0) {
        throw;
      } else {
        throw IoError(
            fmt::format("{}: either the old or the new checkpoint is in place, and this rank cannot tell "
                        "which: {}",
                        plan_.path, error.what()));
      }
    }
  }

  WritePlan plan_;
  Collective& group_;
  /// Set once this rank's shard is complete.
  std::string own_path_;
  std::string own_fingerprint_;
  /// On rank 0 only.
  std::unique_ptr<GroupPlan> group_plan_;
  std::unique_ptr<Commit> commit_;
};

}  // namespace

std::string write_bundle_together(WritePlan plan, const std::exception_ptr& local_failure) {
  return GroupSave(std::move(plan)).run(local_failure);
}

}  // namespace tensorkeep
