#pragma once

#include <string>
#include <vector>

#include "objects/live_objects.h"

namespace tensorkeep::train {

/// The reads of one restore. They are gathered and checked first, so that a mismatch changes nothing.
class RestorePlan {
 public:
  explicit RestorePlan(Reader reader) : reader_(std::move(reader)) {}

  const Reader& reader() const { return reader_; }

  /// Throws MismatchError if `value` does not accept `stored`.
  void add(const TensorInfo& stored, LiveValue value);

  /// Throws if the checkpoint is damaged, and changes nothing. It checks what this plan reads, and this rank's share of
  /// the other tensors, which a deferred restore may want.
  void verify(int rank, int ranks) const;

  /// Reads and assigns, and then calls LiveObjects::finish_restore.
  void execute(LiveObjects& objects, const std::vector<Handle>& matched);

 private:
  Reader reader_;
  std::vector<ReadRequest> in_place_;
  std::vector<MutableTensorView> places_;
  std::vector<ReadRequest> handed_over_;
  std::vector<std::function<void(const Tensor&)>> receivers_;
};

}  // namespace tensorkeep::train
