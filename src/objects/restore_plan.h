#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/staged_read.h"
#include "objects/live_objects.h"
#include "saver/device_memory.h"

namespace tensorkeep::train {

/// The reads of one restore. They are gathered and checked first, so that a mismatch changes nothing.
class RestorePlan {
 public:
  /// With `may_cast`, numbers of another dtype are converted.
  RestorePlan(Reader reader, bool may_cast)
      : reader_(std::move(reader)), stage_(stage_of(reader_)), may_cast_(may_cast) {}

  const Reader& reader() const { return reader_; }

  /// Throws MismatchError if `value` does not accept `stored`.
  void add(const TensorInfo& stored, LiveValue value);

  /// Throws MismatchError unless two stored tensors, which are for one variable, are equal bit for bit.
  void require_equal(std::string_view first, std::string_view second) const;

  /// Throws if the checkpoint is damaged, and changes nothing. It checks what this plan reads, and this rank's share of
  /// the other tensors, which a deferred restore may want.
  void verify(int rank, int ranks);

  /// Reads and assigns, and then calls LiveObjects::finish_restore. Warns of values that a cast could not express.
  /// From an object store, everything is downloaded and checked before anything is assigned.
  void execute(LiveObjects& objects, const std::vector<Handle>& matched);

 private:
  /// The conversion of one stored tensor. Any number of threads may share it.
  struct Cast {
    std::string_view name;
    DType to;
    std::atomic<std::size_t> beyond_range = 0;

    Tensor apply(const TensorView& dense);
  };

  void add_read(ReadRequest request, LiveValue value, Cast* cast);
  std::vector<ReadRequest> all_requests() const;

  Reader reader_;
  /// Some values are read while the plan is made, and are not to be downloaded again either.
  std::shared_ptr<DownloadStage> stage_;
  bool is_verified_ = false;
  bool may_cast_;
  std::vector<ReadRequest> in_place_;
  std::vector<MutableTensorView> places_;
  std::vector<TiledRead> tiled_;
  std::vector<ReadRequest> handed_over_;
  std::vector<std::function<void(const Tensor&)>> receivers_;
  std::vector<std::function<void()>> when_filled_;
  std::vector<std::shared_ptr<Cast>> casts_;
};

}  // namespace tensorkeep::train
