#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "objects/exclusions.h"
#include "objects/live_objects.h"
#include "objects/restore_plan.h"
#include "tensorkeep/checkpoint.h"

namespace tensorkeep::train {

enum class RestoreCheck { kConsumed, kExistingObjectsMatched, kNontrivialMatch };

/// One restore: which stored object went to which live one, and what still waits. It holds no live object, only
/// handles, which must mean the same in every call. The checkpoint stays open for as long as a value waits.
class Restoration {
 public:
  /// An edge that may have appeared since the restore.
  struct Attachment {
    Handle parent = 0;
    LiveEdge edge;
  };

  /// Opens the checkpoint and reads its graph. With no path it restores nothing, and fails every check.
  Restoration(const std::optional<std::string>& path, const CheckpointReadOptions& options);

  /// Matches from the root and checks dtypes and shapes, and if it is strict that nothing is left over on either side.
  /// Nothing changes until `execute`.
  void prepare(LiveObjects& objects);

  /// Between `prepare` and `execute`: as RestorePlan::verify. What that downloads is kept for the values that wait.
  void verify(int rank, int ranks);

  /// Frees those downloads. A value that still waits is then downloaded when it is wanted.
  void drop_downloads() { stage_.reset(); }

  /// After `prepare`: throws MismatchError if both sides have values besides the counter, but none has matched.
  void require_some_match(LiveObjects& objects) const;

  void execute(LiveObjects& objects);

  /// Restores what waits behind new edges. After a mismatch it is as if this had not been called.
  void attach(LiveObjects& objects, std::span<const Attachment> attachments);

  /// Attaches every edge that the root leads to.
  void catch_up(LiveObjects& objects);

  /// Whether an object that appears later could still get something.
  bool is_waiting() const { return reader_.has_value(); }

  /// Whether that could be a new child of `object`.
  bool waits_at(Handle object) const;

  /// Whether `later` stores all that waits here, and so makes this restore pointless for the objects that they share.
  bool is_superseded_by(const Restoration& later) const;

  RestoreReport report(LiveObjects& objects) const;

  /// Why the check fails, or nothing if it passes.
  std::optional<std::string> failure(RestoreCheck check, LiveObjects& objects) const;

  void expect_partial() { partial_expected_ = true; }

  /// What to warn of when the restore is discarded, if anything.
  std::optional<std::string> parting_warning() const;

 private:
  /// A slot of the stored graph: its optimizer, and its position among that node's slots.
  using StoredSlot = std::pair<NodeId, std::size_t>;

  struct Match {
    /// 0 in a name-based checkpoint.
    NodeId stored = 0;
    /// The live attributes that nothing was stored for.
    std::vector<std::string> unfilled{};
    /// If the object is one box of a larger tensor; its new slots are the same box.
    ShapeAndSlice part_of{};
    /// Its plain_path in the program, if anything is excluded. In a name-based checkpoint, its `stored_path`.
    std::optional<std::string> path{};
  };

  /// The matches and reads of one `prepare` or `attach`.
  struct Round {
    RestorePlan plan;
    std::vector<Handle> matched{};
    /// Positions in `values_`.
    std::vector<std::size_t> taken{};
    std::deque<StoredSlot> due_slots{};
  };

  /// An attribute of the stored graph, or a tensor of a name-based checkpoint.
  struct StoredValue {
    std::string key;
    bool is_counter = false;
    bool taken = false;
    /// The caller has excluded it by the name that it has in the program.
    bool waived = false;
  };

  void index_graph();
  void match(LiveObjects& objects, const std::function<void()>& seed);
  void pair_up(Handle object, std::optional<NodeId> stored, std::string path = "");
  void follow(const Match& parent, const LiveEdge& edge);
  /// For one live object with two stored partners, as when weights are tied since the save: they must be equal.
  void take_as_duplicate(NodeId duplicate, NodeId original);
  void waive(NodeId stored);
  void visit(LiveObjects& objects, Handle object);
  void match_slot(LiveObjects& objects, StoredSlot due);
  /// In a name-based checkpoint: the plain_path of a child, if some stored name may be that path or lie under it.
  std::optional<std::string> stored_path(const std::optional<std::string>& parent, std::string_view edge) const;
  void match_by_name(LiveObjects& objects, Handle start, std::optional<std::string> start_path);
  void take(std::size_t position);
  void undo_round();
  void require_all_matched(LiveObjects& objects) const;
  bool has_restored_a_value() const;
  void warn_of_idle_patterns(LiveObjects& objects) const;
  std::vector<std::string> missing(LiveObjects& objects, bool counter_too) const;
  std::vector<std::string> unused(bool counter_too) const;

  /// Empty if there was none.
  std::string path_;
  bool skip_slots_;
  bool strict_;
  bool may_cast_;
  Exclusions exclusions_;
  std::optional<Reader> reader_;
  std::shared_ptr<DownloadStage> stage_;
  bool keeps_downloads_ = false;
  std::shared_ptr<const ObjectGraph> graph_;
  std::vector<StoredValue> values_;
  std::size_t values_waiting_ = 0;
  /// By stored node: whether it is left out, where its attributes start in `values_`, and its partner.
  std::vector<bool> left_out_;
  std::vector<std::size_t> first_value_;
  std::vector<std::optional<Handle>> partners_;
  std::multimap<NodeId, StoredSlot> slots_about_;
  std::unordered_map<Handle, Match> matches_;
  /// Live objects whose partners are excluded.
  std::unordered_set<Handle> excluded_;
  std::optional<Round> round_;
  /// Whether a name-based checkpoint has a tensor at the path of some object.
  bool goes_by_paths_ = false;
  bool carried_out_ = false;
  bool partial_expected_ = false;
};

}  // namespace tensorkeep::train
