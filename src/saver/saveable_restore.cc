#include "saver/saveable_restore.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "checkpoint/staged_read.h"
#include "core/errors.h"
#include "core/text.h"
#include "saver/device_memory.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"
#include "tensorkeep/object_graph.h"

namespace tensorkeep::train {
namespace {

using Selections = std::span<const OpenCheckpoint::Selection>;

template <typename Action>
void assigning_variables(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    rethrow_as(error,
               fmt::format("{}\nThe variables are now partly restored: restore a whole checkpoint before using them.",
                           error.what()));
  }
}

/// The shape that a tensor must have for `saveable`, given the one that it has; null if any will do.
const Shape* required_shape(const SaveableObject& saveable, const Shape& offered, bool reshape) {
  const VariableSaveable* variable = as_variable(saveable);
  if (variable == nullptr) {
    return nullptr;
  }
  const Shape& own = variable->variable().value().shape;
  return reshape && !variable->is_slice() && element_count(offered) == element_count(own) ? nullptr : &own;
}

void hand_to_saveable(SaveableObject& saveable, std::span<const Tensor> tensors, bool reshape) {
  std::vector<Shape> shapes;
  for (const SaveSpec& spec : reshape ? std::span(saveable.specs()) : std::span<const SaveSpec>()) {
    const auto* lazy = std::get_if<LazyTensor>(&spec.value);
    shapes.push_back(lazy != nullptr ? lazy->produce().shape() : std::get<TensorView>(spec.value).shape);
  }
  saveable.restore(tensors, reshape ? &shapes : nullptr);
}

/// Where the values of `saveable` can be read to with no copy, if anywhere.
const MutableTensorView* own_memory(const SaveableObject& saveable, Selections selections) {
  const VariableSaveable* variable = as_variable(saveable);
  if (variable == nullptr || variable->device_memory()) {
    return nullptr;
  }
  const MutableTensorView& value = variable->variable().value();
  return value.strides.empty() || variable->is_slice() || value.shape == selections[0].tensor->shape ? &value : nullptr;
}

/// The device that the values of `saveable` can go to tile by tile, if any.
const DeviceMemory* own_device(const Reader& checkpoint, const SaveableObject& saveable) {
  const VariableSaveable* variable = as_variable(saveable);
  if (variable == nullptr || !variable->device_memory()) {
    return nullptr;
  }
  const bool is_reshaped =
      !variable->is_slice() && checkpoint.info(saveable.specs()[0].name).shape != variable->variable().value().shape;
  return is_reshaped ? nullptr : variable->device_memory().get();
}

/// Restores the first of `saveables` in one read: all of them, or if sequentially as far as the first that needs a
/// copy. Removes those and their selections from the front.
void restore_one_batch(const OpenCheckpoint& checkpoint, Saveables& saveables, Selections& selections,
                       RestoreRules rules) {
  std::vector<OpenCheckpoint::Target> targets;
  std::vector<std::pair<SaveableObject*, std::vector<Tensor>>> copied;
  targets.reserve(rules.sequentially ? 0 : selections.size());
  for (; !saveables.empty() && (!rules.sequentially || copied.empty()); saveables = saveables.subspan(1)) {
    SaveableObject& saveable = *saveables[0];
    const Selections own = selections.subspan(targets.size(), saveable.specs().size());
    if (const MutableTensorView* memory = own_memory(saveable, own)) {
      targets.push_back({memory->data, memory->strides.empty() || is_dense(*memory) ? nullptr : &memory->strides});
      continue;
    }
    std::vector<Tensor>& tensors = copied.emplace_back(&saveable, std::vector<Tensor>()).second;
    for (const OpenCheckpoint::Selection& selection : own) {
      targets.push_back({tensors.emplace_back(allocate_tensor(selection.tensor->dtype, selection.shape())).data()});
    }
  }
  checkpoint.read(selections.first(targets.size()), targets);
  selections = selections.subspan(targets.size());
  for (auto& [saveable, tensors] : copied) {
    hand_to_saveable(*saveable, std::exchange(tensors, {}), rules.reshape);
  }
}

/// Saveables, with what a builder returned for them.
struct FetchedValues {
  Saveables saveables;
  std::vector<Tensor> tensors;
};

void check_fetched(const FetchedValues& fetched, bool reshape, Mismatches& mismatches) {
  std::size_t specs = 0;
  for (const std::shared_ptr<SaveableObject>& saveable : fetched.saveables) {
    specs += saveable->specs().size();
  }
  if (fetched.tensors.size() != specs) {
    throw InvalidArgumentError(fmt::format("the builder returned {} for {}", counted(fetched.tensors.size(), "tensor"),
                                           counted(specs, "spec")));
  }
  const Tensor* tensor = fetched.tensors.data();
  for (const std::shared_ptr<SaveableObject>& saveable : fetched.saveables) {
    for (const SaveSpec& spec : saveable->specs()) {
      mismatches.compare({spec.name, tensor->dtype(), tensor->shape()}, spec.dtype(),
                         required_shape(*saveable, tensor->shape(), reshape));
      ++tensor;
    }
  }
}

void assign_fetched(const FetchedValues& fetched, bool reshape) {
  std::span<const Tensor> rest = fetched.tensors;
  for (const std::shared_ptr<SaveableObject>& saveable : fetched.saveables) {
    hand_to_saveable(*saveable, rest.first(saveable->specs().size()), reshape);
    rest = rest.subspan(saveable->specs().size());
  }
}

/// One call of `bulk_restore`.
struct BuilderCall {
  Saveables saveables;
  int preferred_shard = -1;
};

/// Makes `calls`, and returns their values once all of them fit. `foreseen` is what the checkpoint's index suggested.
std::vector<FetchedValues> fetch_checked(BaseSaverBuilder& builder, const Reader& checkpoint,
                                         std::span<const BuilderCall> calls, RestoreRules rules,
                                         const Mismatches& foreseen) {
  std::vector<FetchedValues> fetched;
  Mismatches mismatches(checkpoint);
  try {
    for (const BuilderCall& call : calls) {
      fetched.push_back(
          {call.saveables, builder.bulk_restore(checkpoint, call.saveables, call.preferred_shard, rules.sequentially)});
      check_fetched(fetched.back(), rules.reshape, mismatches);
    }
  } catch (const NotFoundError&) {
    foreseen.throw_if_any();
    throw;
  } catch (const MismatchError&) {
    foreseen.throw_if_any();
    throw;
  }
  mismatches.throw_if_any();
  return fetched;
}

}  // namespace

const std::string& KeysByFullName::key_for(const std::string& name) {
  if (checkpoint_.find(name) != nullptr) {
    return name;
  }
  if (!keys_) {
    keys_.emplace();
    const std::optional<ObjectGraph> graph = read_object_graph(checkpoint_);
    for (const ObjectNode& node : graph ? std::span(graph->nodes()) : std::span<const ObjectNode>()) {
      for (const ObjectNode::Attribute& attribute : node.attributes) {
        keys_->emplace(attribute.full_name, attribute.key);
      }
    }
  }
  const auto [first, end] = keys_->equal_range(name);
  const auto other =
      std::find_if(first, end, [&key = first](const auto& entry) { return entry.second != key->second; });
  if (other != end) {
    throw MismatchError(
        fmt::format("{}: several stored variables are called {}, such as {} and {}; ask for one by its key",
                    checkpoint_.path(), quote(name), quote(first->second), quote(other->second)));
  }
  return first == end ? name : first->second;
}

std::optional<SaveableList> KeysByFullName::rekeyed(Saveables saveables) {
  std::optional<SaveableList> changed;
  if (checkpoint_.find(kObjectGraphKey) == nullptr) {
    return changed;
  }
  for (std::size_t position = 0; position < saveables.size(); ++position) {
    const VariableSaveable* variable = as_variable(*saveables[position]);
    if (variable == nullptr) {
      continue;
    }
    if (const std::string& key = key_for(variable->name()); key != variable->name()) {
      if (!changed) {
        changed.emplace(saveables.begin(), saveables.end());
      }
      (*changed)[position] = std::make_shared<VariableSaveable>(key, variable->variable(), variable->is_slice());
    }
  }
  return changed;
}

void find_mismatches(Saveables saveables, bool reshape, Mismatches& mismatches) {
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    for (const SaveSpec& spec : saveable->specs()) {
      if (const TensorInfo* stored = mismatches.find(spec.name)) {
        const bool is_slice = !spec.slice_spec.slice.empty();
        mismatches.compare(*stored, spec.dtype(),
                           is_slice ? &spec.slice_spec.shape : required_shape(*saveable, stored->shape, reshape));
      }
    }
  }
}

void restore_in_place(const Reader& checkpoint, Saveables saveables, RestoreRules rules) {
  SaveableList on_host;
  std::vector<ReadRequest> requests;
  std::vector<TiledRead> to_devices;
  requests.reserve(saveables.size());
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    if (const DeviceMemory* device = own_device(checkpoint, *saveable)) {
      const SaveSpec& spec = saveable->specs()[0];
      to_devices.push_back(read_to_device({spec.name, spec.slice_spec.slice}, *device));
      continue;
    }
    on_host.push_back(saveable);
    for (const SaveSpec& spec : saveable->specs()) {
      requests.push_back({spec.name, spec.slice_spec.slice});
    }
  }
  for (const TiledRead& read : to_devices) {
    requests.push_back(read.request);
  }
  // Holes and missing or short files come to light here, while everything is still as it was.
  const OpenCheckpoint& opened = OpenCheckpoint::of(checkpoint);
  const std::vector<OpenCheckpoint::Selection> selections = opened.select(requests);
  const std::shared_ptr<DownloadStage> stage = stage_reads(checkpoint, requests);
  assigning_variables([&] {
    Saveables left = on_host;
    for (Selections rest = selections; !left.empty();) {
      restore_one_batch(opened, left, rest, rules);
    }
    read_in_tiles(checkpoint, to_devices);
  });
}

void restore_through(BaseSaverBuilder& builder, const Reader& checkpoint, std::span<const SaveableList> shards,
                     bool sharded, RestoreRules rules) {
  Mismatches foreseen(checkpoint);
  std::vector<BuilderCall> calls;
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    const Saveables saveables = shards[shard];
    find_mismatches(saveables, rules.reshape, foreseen);
    const std::size_t step = rules.sequentially ? 1 : saveables.size();
    for (std::size_t first = 0; first < saveables.size(); first += step) {
      calls.push_back({saveables.subspan(first, step), sharded ? static_cast<int>(shard) : -1});
    }
  }
  // A builder may well make up for what the index lacks. But only once it has, for all of them, is it safe to assign.
  const std::size_t step = rules.sequentially && !foreseen.any() ? 1 : calls.size();
  for (std::size_t first = 0; first < calls.size(); first += step) {
    std::vector<FetchedValues> fetched;
    const auto fetch = [&] {
      fetched = fetch_checked(builder, checkpoint, std::span(calls).subspan(first, step), rules, foreseen);
    };
    first == 0 ? fetch() : assigning_variables(fetch);
    assigning_variables([&] {
      for (const FetchedValues& values : fetched) {
        assign_fetched(values, rules.reshape);
      }
    });
  }
}

}  // namespace tensorkeep::train
