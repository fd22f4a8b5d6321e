#include "group/group_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/errors.h"
#include "core/text.h"
#include "folder/commit.h"
#include "folder/shared_files.h"
#include "formats/file_names.h"
#include "formats/v2/bundle_writer.h"
#include "formats/v2/incremental_files.h"
#include "group/group_plan.h"
#include "group/group_round.h"
#include "group/messages.h"
#include "group/rank_shards.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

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
/// An incremental save locks the prefix only in a round of its own after the first, in which each rank compares its
/// share with the base and says how many shards that makes.
class GroupSave {
 public:
  explicit GroupSave(WritePlan plan) : plan_(std::move(plan)), group_(*plan_.options.group) {}

  std::string run(const std::exception_ptr& local_failure) {
    std::string orders = run_round(
        group_, plan_.is_incremental() ? "planning an incremental save" : "planning a save",
        [&] { return make_offer(local_failure); },
        [&](std::vector<std::string> offers) { return make_plan(std::move(offers)); });
    if (plan_.is_incremental()) {
      orders = run_round(
          group_, "comparing a save with its base", [&] { return compare_with_base(orders); },
          [&](const std::vector<std::string>& counts) { return begin_incremental(counts); });
    }
    try {
      run_round(
          group_, "writing a save", [&] { return write_shards(orders); },
          [&](std::vector<std::string> receipts) { return check_shards(std::move(receipts)); });
    } catch (...) {
      // Rank 0 removes the shards that it can see, but these may be elsewhere or may have been finished later.
      if (own_shards_ && !commit_) {
        own_shards_->remove();
      }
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
    resolve_base(plan_);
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
    with_context([&] { return plan_.path; },
                 [&] { group_plan_ = std::make_unique<GroupPlan>(std::move(offers), plan_.is_incremental()); });
    return plan_.is_incremental() ? group_plan_->encode_rank_shares()
                                  : encode_texts({begin(), group_plan_->encode_rank_shares()});
  }

  /// Returns the count in the names of the shards.
  std::string begin() {
    commit_ = std::make_unique<Commit>(storage(), plan_.path, Format::kV2, plan_.options.durable);
    commit_->begin(group_plan_->shards());
    return std::to_string(group_plan_->shards() + commit_->generation());
  }

  /// Notes this rank's items, and returns its shard if it has one.
  std::optional<int> take_share(std::string_view shares) {
    const RankShare share = decode_rank_share(shares, group_.rank(), plan_.items.size());
    for (const std::size_t position : share.items) {
      own_items_.push_back(&plan_.items[position]);
    }
    return share.shard;
  }

  std::string compare_with_base(std::string_view shares) {
    return std::to_string(take_share(shares) ? incremental_.emplace(plan_, own_items_).count() : 0);
  }

  /// The orders are the count in the shards' names, the file whose permissions they keep, and each rank's first shard.
  std::string begin_incremental(const std::vector<std::string>& reports) {
    std::vector<int> counts;
    std::ranges::transform(reports, std::back_inserter(counts),
                           [](const std::string& count) { return std::stoi(count); });
    with_context([&] { return plan_.path; }, [&] { group_plan_->set_shard_counts(counts); });
    std::vector<std::string> orders = {begin(), base_name(commit_->permissions_to_keep())};
    for (int rank = 0; rank < group_.size(); ++rank) {
      orders.push_back(std::to_string(group_plan_->shard_of(rank).value_or(0)));
    }
    return encode_texts(orders);
  }

  /// The receipt is where the pieces lie, and then for each shard its fingerprint and whether it is shared.
  std::string write_shards(std::string_view message) {
    const std::vector<std::string> orders = decode_texts(message, incremental_ ? 2 + group_.size() : 2);
    const std::optional<int> first = incremental_             ? std::optional(std::stoi(orders[2 + group_.rank()]))
                                     : plan_.is_incremental() ? std::nullopt
                                                              : take_share(orders[1]);
    if (!first) {
      return {};
    }
    std::vector<std::string> paths(incremental_ ? incremental_->count() : 1);
    for (int shard = *first; std::string & path : paths) {
      path = data_path(plan_.path, shard++, std::stoi(orders[0]));
    }
    const bool keeps_permissions = incremental_ && !orders[1].empty();
    RankShards shards(plan_, std::move(paths), keeps_permissions ? join_path(folder_of(plan_.path), orders[1]) : "");
    try {
      std::vector<std::string> receipt = {
          encode_receipt(incremental_ ? incremental_->write(shards) : write_one_file(shards))};
      for (const auto& [shard, made] : shards.finish()) {
        receipt.insert(receipt.end(), {made.fingerprint, made.is_shared ? "shared" : ""});
      }
      own_shards_.emplace(shards);
      return encode_texts(receipt);
    } catch (...) {
      shards.remove();
      throw;
    }
  }

  std::vector<format::Piece> write_one_file(RankShards& shards) const {
    std::uint64_t bytes = 0;
    for (const WriteItem* item : own_items_) {
      bytes += item->bytes();
    }
    Progress progress(plan_.options.io, bytes);
    return write_data_file(
        plan_, [&](std::uint64_t size) { return shards.create(0, size); }, own_items_, progress);
  }

  std::string check_shards(std::vector<std::string> receipts) {
    // Besides answering for all shards at once, a listing makes a network file system forget that they were missing.
    const std::vector<std::string> present = paths_in_folder(storage(), folder_of(plan_.path));
    const int threads = thread_count(plan_.options.io.threads, storage().traits().concurrency);
    parallel_for(receipts.size(), threads, [&](std::size_t rank, Scratch&) {
      const std::optional<int> first = group_plan_->shard_of(static_cast<int>(rank));
      if (!first) {
        return;
      }
      const std::vector<std::string> receipt = decode_texts(receipts[rank], 3);
      for (int own = 0; 2 * own + 2 < std::ssize(receipt); ++own) {
        const std::string path = commit_->shard_path(*first + own);
        if (!std::ranges::binary_search(present, path)) {
          throw IoError(
              fmt::format("{}: rank {} wrote this file, but rank 0 cannot see it; {}", path, rank, kMustShareFolder));
        }
        if (shard_fingerprint(storage(), path) != receipt[2 * own + 1]) {
          throw IoError(fmt::format("{}: rank 0 sees another file than the one that rank {} wrote; {}", path, rank,
                                    kMustShareFolder));
        }
        if (!receipt[2 * own + 2].empty()) {
          commit_->note_shared(*first + own);
        }
      }
      group_plan_->add_receipt(static_cast<int>(rank), receipt[0]);
    });
    return {};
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
  std::vector<const WriteItem*> own_items_;
  /// For an incremental save, if this rank has anything to write.
  std::optional<IncrementalFiles> incremental_;
  /// Set once this rank's shards are complete.
  std::optional<RankShards> own_shards_;
  /// On rank 0 only.
  std::unique_ptr<GroupPlan> group_plan_;
  std::unique_ptr<Commit> commit_;
};

}  // namespace

std::string write_bundle_together(WritePlan plan, const std::exception_ptr& local_failure) {
  return GroupSave(std::move(plan)).run(local_failure);
}

}  // namespace tensorkeep
