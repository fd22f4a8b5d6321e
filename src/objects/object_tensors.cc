#include "objects/object_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "codec/object_graph.h"
#include "core/crc32c.h"
#include "core/text.h"
#include "group/group_plan.h"
#include "group/group_round.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"

namespace tensorkeep::train {
namespace {

std::uint32_t checksum_of_value(const Tensor& value) {
  if (!holds_strings(value.dtype())) {
    return crc32c({static_cast<const char*>(value.data()), byte_size(value.dtype(), value.shape())});
  }
  std::uint32_t checksum = 0;
  for (const std::string& text : value.values<std::string>()) {
    checksum = crc32c(text, crc32c(std::to_string(text.size()), checksum));
  }
  return checksum;
}

/// A line for each value that is compared: its checksum in eight digits, and its key.
std::string replica_checksums(const ObjectTensors& tensors) {
  std::string lines;
  for (std::size_t index = 0; index < tensors.keys.size(); ++index) {
    const TensorView& view = tensors.views[index];
    const bool is_small = byte_size(view.dtype, view.shape) <= kSmallReplicaBytes;
    if (is_small && tensors.placements[index].part_of.slice.empty() && !tensors.may_differ_by_rank[index]) {
      const DeviceMemory* device = tensors.devices[index].get();
      const Tensor copy = device != nullptr ? copy_to_host(*device, view.dtype, view.shape) : Tensor::copy_of(view);
      lines += fmt::format("{:08x}{}\n", checksum_of_value(copy), quote(tensors.keys[index]));
    }
  }
  return lines;
}

std::string warning_about_replicas(const std::vector<std::string>& reports) {
  constexpr std::size_t kChecksumDigits = 8;
  const std::vector<std::string_view> first = split_at(reports[0], '\n');
  const std::set<std::string_view> agreed(first.begin(), first.end());
  std::set<std::string_view> differing;
  for (const std::string& report : reports) {
    for (const std::string_view line : split_at(report, '\n')) {
      if (!line.empty() && !agreed.contains(line)) {
        differing.insert(line.substr(kChecksumDigits));
      }
    }
  }
  if (differing.empty()) {
    return "";
  }
  constexpr std::size_t kMostNamed = 5;
  std::string names;
  for (std::size_t named = 0; const std::string_view key : differing) {
    names += named < kMostNamed ? fmt::format("{}{}", named == 0 ? "" : ", ", key) : named == kMostNamed ? ", ..." : "";
    ++named;
  }
  return fmt::format(
      "the ranks differ in {} ({}), but only rank 0's is saved, and every rank will resume with it; put state that "
      "each "
      "rank has for itself in a PerRank, or make it a slice of a larger tensor",
      counted(differing.size(), "value"), names);
}

}  // namespace

std::uint64_t ObjectTensors::bytes() const {
  std::uint64_t total = 0;
  for (const TensorView& view : views) {
    total += value_bytes(view);
  }
  return total;
}

void ObjectTensors::add_to(Writer& writer) const {
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const TensorView& view = views[index];
    if (devices[index]) {
      writer.add(keys[index], stream_from(devices[index], view.dtype, view.shape), placements[index]);
    } else {
      writer.add(keys[index], view, placements[index]);
    }
  }
  writer.add(std::string(kObjectGraphKey), TensorView{DType::kString, {}, &graph});
  if (!metadata.empty()) {
    writer.add(std::string(kMetadataKey), TensorView{DType::kString, {}, &metadata});
  }
}

ObjectTensors gather_tensors(LiveObjects& objects, const CheckpointOptions& options) {
  if (!options.metadata.empty() && !nlohmann::json::accept(options.metadata)) {
    throw InvalidArgumentError("the metadata of a save must be JSON");
  }
  Traversal live;
  objects.with_access([&] { live = traverse(objects, Purpose::kSave); });
  const std::vector<ObjectNode> nodes = with_keys(std::move(live.nodes));
  ObjectTensors tensors;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (LiveValue& value : live.values[id]) {
      tensors.keys.push_back(key_of(*find_attribute(nodes[id], value.attribute), value));
      tensors.views.push_back(std::move(value.view));
      tensors.devices.push_back(std::move(value.device));
      tensors.placements.push_back({std::move(value.part_of)});
      tensors.may_differ_by_rank.push_back(value.may_differ_by_rank);
    }
  }
  if (options.shard_of) {
    objects.with_access([&] {
      for (std::size_t index = 0; index < tensors.keys.size(); ++index) {
        const TensorView& view = tensors.views[index];
        tensors.placements[index].shard = options.shard_of(tensors.keys[index], byte_size(view.dtype, view.shape));
      }
    });
  }
  tensors.graph = format::encode_object_graph(nodes);
  tensors.metadata = options.metadata;
  return tensors;
}

std::uint64_t value_bytes(const TensorView& value) {
  if (!holds_strings(value.dtype)) {
    return byte_size(value.dtype, value.shape);
  }
  const Tensor dense = is_dense(value) ? Tensor() : Tensor::copy_of(value);
  const auto* strings = static_cast<const std::string*>(is_dense(value) ? value.data : dense.data());
  std::uint64_t total = 0;
  for (const std::string& text : std::span(strings, element_count(value.shape))) {
    total += text.size();
  }
  return total;
}

std::string compare_replicas(Collective& group, const ObjectTensors& tensors) {
  std::string lines;
  const auto summarise = [&] {
    lines = replica_checksums(tensors);
    return fmt::format("{:08x}", crc32c(lines));
  };
  const auto compare = [](const std::vector<std::string>& sums) {
    return std::ranges::count(sums, sums[0]) == std::ssize(sums) ? "" : "they differ";
  };
  if (run_round(group, "comparing replicas", summarise, compare).empty()) {
    return "";
  }
  return run_round(
      group, "naming the replicas that differ", [&] { return lines; }, warning_about_replicas);
}

std::string save_summary(std::string_view path, std::uint64_t bytes, double stall_seconds, double seconds) {
  return fmt::format("saved {}: {} bytes, stall {:.3f} s, duration {:.3f} s", printable(without_credentials(path)),
                     bytes, stall_seconds, seconds);
}

}  // namespace tensorkeep::train
