#include <algorithm>
#include <array>

#include "engine/driver.h"
#include "formats/common/array_source.h"
#include "formats/common/shard_index.h"
#include "formats/pytorch/torch_files.h"
#include "formats/pytorch/torch_tar.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

bool is_pytorch_or_its_index(const FileHead& file) {
  return pytorch::begins_as_legacy(file.bytes) || begins_as_shard_index(file.bytes, {".bin", ".pt", ".pth", ".ckpt"}) ||
         pytorch::begins_as_torch_tar(file.bytes) || pytorch::are_members_of_a_save(zip_names(file.file, file.bytes));
}

/// What Hugging Face's Trainer saves beside a model.
bool is_trainer_state(std::string_view path) {
  constexpr std::array<std::string_view, 6> kNames = {"training_args.bin", "optimizer.pt",  "optimizer.bin",
                                                      "scheduler.pt",      "scheduler.bin", "scaler.pt"};
  const std::string name = base_name(path);
  return std::ranges::count(kNames, name) > 0 || (name.starts_with("rng_state") && name.ends_with(".pth"));
}

}  // namespace

extern constexpr FormatDriver kPyTorchDriver{
    .format = Format::kPyTorch,
    .name = "pytorch",
    .recognises = is_pytorch_or_its_index,
    .open = open_with<pytorch::parse>,
    .index_of_shard = pytorch::index_of_shard,
    .is_last_resort = is_trainer_state,
};

}  // namespace tensorkeep
