// The C++ faces of the cores: they keep the objects, and find them anew for each call.

#include "tensorkeep/checkpoint.h"

#include <algorithm>

#include "core/errors.h"
#include "objects/checkpoint_core.h"
#include "objects/manager_core.h"
#include "objects/tracked_objects.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::train {

/// What a Checkpoint was given. A status needs it for as long as it lives.
struct CheckpointRoots {
  std::optional<Object> root;
  TrackedObjects::Edges edges;
  std::shared_ptr<std::int64_t> counter;
};

struct RestoreStatus::State {
  State(std::shared_ptr<const CheckpointRoots> checkpoint_roots, IoOptions options)
      : roots(std::move(checkpoint_roots)), io(std::move(options)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    try {
      if (const std::optional<std::string> warning = restoration ? restoration->parting_warning() : std::nullopt) {
        warn(io, *warning);
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // A handler that throws has had its say, and a destructor cannot pass that on.
    }
  }

  TrackedObjects& current() {
    objects.refresh(roots->root, roots->edges);
    return objects;
  }

  void require(RestoreCheck check) {
    if (const std::optional<std::string> failure = restoration->failure(check, current())) {
      throw MismatchError(*failure);
    }
  }

  std::shared_ptr<const CheckpointRoots> roots;
  IoOptions io;
  TrackedObjects objects;
  std::shared_ptr<Restoration> restoration;
};

const RestoreStatus& RestoreStatus::assert_consumed() const {
  state_->require(RestoreCheck::kConsumed);
  return *this;
}

const RestoreStatus& RestoreStatus::assert_existing_objects_matched() const {
  state_->require(RestoreCheck::kExistingObjectsMatched);
  return *this;
}

const RestoreStatus& RestoreStatus::assert_nontrivial_match() const {
  state_->require(RestoreCheck::kNontrivialMatch);
  return *this;
}

const RestoreStatus& RestoreStatus::expect_partial() const {
  state_->restoration->expect_partial();
  return *this;
}

RestoreReport RestoreStatus::report() const { return state_->restoration->report(state_->current()); }

struct Checkpoint::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { core->join(); }

  TrackedObjects current(const ObjectMap& stand_ins = {}) const {
    TrackedObjects objects;
    objects.refresh(roots->root, roots->edges, stand_ins);
    return objects;
  }

  std::shared_ptr<RestoreStatus::State> new_status(const IoOptions& io) const {
    return std::make_shared<RestoreStatus::State>(roots, io);
  }

  RestoreStatus adopt(const std::shared_ptr<RestoreStatus::State>& status) {
    std::erase_if(waiting, [&](const auto& old) { return old->restoration->is_superseded_by(*status->restoration); });
    if (status->restoration->is_waiting()) {
      waiting.push_back(status);
    }
    return RestoreStatus(status);
  }

  std::shared_ptr<CheckpointRoots> roots = std::make_shared<CheckpointRoots>();
  std::shared_ptr<CheckpointCore> core = std::make_shared<CheckpointCore>();
  /// Restores with deferred values, oldest first.
  std::vector<std::shared_ptr<RestoreStatus::State>> waiting;
};

Checkpoint::Checkpoint(const Children& children) : state_(std::make_shared<State>()) {
  state_->roots->edges.assign(children.begin(), children.end());
}

Checkpoint Checkpoint::rooted_at(Object root, Children children) {
  children.emplace("root", root);
  Checkpoint checkpoint(children);
  checkpoint.state_->roots->root = std::move(root);
  return checkpoint;
}

void Checkpoint::add(const std::string& name, Object child) {
  TrackedObjects::Edges& edges = state_->roots->edges;
  const auto old = std::ranges::find(edges, name, &TrackedObjects::Edges::value_type::first);
  std::optional<Object> replaced;
  if (old == edges.end()) {
    edges.emplace_back(name, std::move(child));
  } else {
    replaced = std::exchange(old->second, std::move(child));
  }
  try {
    restore_deferred();
  } catch (...) {
    replaced ? void(old->second = *replaced) : edges.pop_back();
    throw;
  }
}

std::int64_t& Checkpoint::save_counter() {
  std::shared_ptr<std::int64_t>& counter = state_->roots->counter;
  if (!counter) {
    auto made = std::make_shared<std::int64_t>(0);
    const std::string name(kSaveCounterName);
    add(name, Variable(name, Tensor(DType::kInt64, {}, made)));
    state_->core->set_counter(made);
    counter = std::move(made);
  }
  return *counter;
}

std::string Checkpoint::write(const std::string& prefix, const CheckpointOptions& options, const ObjectMap& stand_ins) {
  TrackedObjects objects = state_->current(stand_ins);
  return state_->core->write(objects, prefix, options);
}

std::string Checkpoint::save(const std::string& prefix, const CheckpointOptions& options) {
  save_counter();
  TrackedObjects objects = state_->current();
  return state_->core->save(objects, prefix, options);
}

RestoreStatus Checkpoint::read(const std::optional<std::string>& path, const CheckpointReadOptions& options) {
  const std::shared_ptr<RestoreStatus::State> status = state_->new_status(options.read.io);
  status->restoration = state_->core->read(status->current(), path, options);
  return state_->adopt(status);
}

RestoreStatus Checkpoint::restore(const std::optional<std::string>& path, const CheckpointReadOptions& options) {
  save_counter();
  return read(path, options);
}

void Checkpoint::restore_deferred() {
  for (const std::shared_ptr<RestoreStatus::State>& status : state_->waiting) {
    status->restoration->catch_up(status->current());
  }
  std::erase_if(state_->waiting, [](const auto& status) { return !status->restoration->is_waiting(); });
}

void Checkpoint::wait() { state_->core->wait({}); }

void Checkpoint::track(Tracker& tracker) {
  for (const auto& [name, child] : state_->roots->edges) {
    tracker.add(name, child);
  }
}

struct CheckpointManager::State {
  State(Checkpoint managed, std::string directory, ManagerOptions given)
      : checkpoint(std::move(managed)),
        options(std::move(given)),
        core(checkpoint.state_->core, std::move(directory), options) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { checkpoint.state_->core->join(); }

  Checkpoint checkpoint;
  ManagerOptions options;
  ManagerCore core;
  std::optional<RestoreStatus> status;
};

CheckpointManager::CheckpointManager(Checkpoint checkpoint, std::string directory, ManagerOptions options)
    : state_(std::make_unique<State>(std::move(checkpoint), std::move(directory), std::move(options))) {}
CheckpointManager::~CheckpointManager() = default;
CheckpointManager::CheckpointManager(CheckpointManager&&) noexcept = default;
CheckpointManager& CheckpointManager::operator=(CheckpointManager&&) noexcept = default;

std::optional<std::string> CheckpointManager::save(const ManagerSaveOptions& options) {
  state_->checkpoint.save_counter();
  TrackedObjects objects;
  return state_->core.save([&]() -> LiveObjects& { return objects = state_->checkpoint.state_->current(); }, options,
                           state_->options);
}

std::optional<std::string> CheckpointManager::restore_or_initialize() { return restore_or_initialize({}); }

std::optional<std::string> CheckpointManager::restore_or_initialize(const CheckpointReadOptions& options) {
  state_->checkpoint.save_counter();
  Checkpoint::State& checkpoint = *state_->checkpoint.state_;
  auto status = checkpoint.new_status(state_->options.save.write.io);
  const std::optional<ManagerCore::Resumed> resumed = state_->core.restore_or_initialize(
      [&]() -> LiveObjects& {
        status = checkpoint.new_status(state_->options.save.write.io);
        return status->current();
      },
      state_->options, options);
  if (!resumed) {
    return std::nullopt;
  }
  status->restoration = resumed->restoration;
  state_->status = checkpoint.adopt(status);
  return resumed->path;
}

const std::optional<RestoreStatus>& CheckpointManager::restore_status() const { return state_->status; }

void CheckpointManager::wait() { state_->checkpoint.state_->core->wait(state_->options.save.write.io); }

void CheckpointManager::pin(const std::string& prefix) { state_->core.set_pinned(prefix, true); }

void CheckpointManager::unpin(const std::string& prefix) { state_->core.set_pinned(prefix, false); }

std::optional<std::string> CheckpointManager::latest_checkpoint() const {
  std::string latest = state_->core.view().latest;
  return latest.empty() ? std::nullopt : std::optional(std::move(latest));
}

std::vector<std::string> CheckpointManager::checkpoints() const { return state_->core.view().listed; }

std::vector<std::string> CheckpointManager::best_checkpoints() const { return state_->core.view().best; }

std::vector<std::string> CheckpointManager::pinned_checkpoints() const { return state_->core.view().pinned; }

}  // namespace tensorkeep::train
