#pragma once

#include <optional>

#include "reliability/scenarios.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::test {

/// A program that keeps the three tensors of a Site with a CheckpointManager. They start as version 0.
class TrainingRun {
 public:
  /// `options` get the site's storage and, unless they say otherwise, keep two checkpoints.
  explicit TrainingRun(const Site& site, train::ManagerOptions options = {});

  /// Takes the values of `version`, and saves them under that number.
  void save(int version, train::ManagerSaveOptions options = {});

  /// The version that restore_or_initialize leaves in the tensors, or nothing if it starts afresh.
  std::optional<int> resume();

  /// The version that the tensors hold now.
  int version() const { return version_of(tensors_, rows_); }

 private:
  std::int64_t rows_;
  Tensors tensors_;
  /// Only for an incremental manager.
  std::optional<Tensor> frozen_;
  train::CheckpointManager manager_;
};

}  // namespace tensorkeep::test
