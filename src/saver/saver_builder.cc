#include "tensorkeep/saver_builder.h"

#include <fmt/core.h>

#include <algorithm>

#include "saver/mismatches.h"
#include "saver/saveables.h"

namespace tensorkeep::train {
namespace {

std::vector<Tensor> read_all_specs(const Reader& checkpoint, Saveables saveables) {
  std::vector<RestoreRequest> requests;
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    for (const SaveSpec& spec : saveable->specs()) {
      requests.push_back({spec.name, spec.dtype(), spec.slice_spec});
    }
  }
  return read_as_requested(checkpoint, requests);
}

}  // namespace

BaseSaverBuilder::BaseSaverBuilder(int write_version) : write_version_(write_version) {
  if (write_version != 1 && write_version != 2) {
    throw InvalidArgumentError(fmt::format("write_version must be 1 or 2, not {}", write_version));
  }
}

void BaseSaverBuilder::save_op(const std::string& filename, Saveables saveables, const WriteOptions& options) {
  Writer writer(filename, options);
  std::vector<Tensor> made;
  add_specs(writer, saveables, std::nullopt, made);
  writer.commit();
}

std::vector<Tensor> BaseSaverBuilder::restore_op(const Reader& checkpoint,
                                                 const std::shared_ptr<SaveableObject>& saveable,
                                                 int /*preferred_shard*/) {
  return read_all_specs(checkpoint, {&saveable, 1});
}

std::vector<Tensor> BaseSaverBuilder::bulk_restore(const Reader& checkpoint, Saveables saveables, int preferred_shard,
                                                   bool /*restore_sequentially*/) {
  std::vector<Tensor> tensors;
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    std::ranges::move(restore_op(checkpoint, saveable, preferred_shard), std::back_inserter(tensors));
  }
  return tensors;
}

std::vector<Tensor> BulkSaverBuilder::bulk_restore(const Reader& checkpoint, Saveables saveables,
                                                   int /*preferred_shard*/, bool /*restore_sequentially*/) {
  return read_all_specs(checkpoint, saveables);
}

}  // namespace tensorkeep::train
