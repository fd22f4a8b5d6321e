#include "saver/saveables.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <unordered_map>

#include "core/errors.h"
#include "core/static_regex.h"
#include "core/text.h"
#include "saver/device_memory.h"

namespace tensorkeep::train {
namespace {

bool is_slice_variable(const Variable& variable) { return !variable.options().part_of.slice.empty(); }

const std::string& name_in_list(const VarListEntry& entry) {
  const auto* saveable = std::get_if<std::shared_ptr<SaveableObject>>(&entry.value);
  if (saveable != nullptr && *saveable == nullptr) {
    throw InvalidArgumentError("var_list: a saveable is null");
  }
  return entry.key ? *entry.key : saveable != nullptr ? (*saveable)->name() : std::get<Variable>(entry.value).name();
}

void check_slices_of_one_tensor(const std::string& key, std::span<const Variable> slices) {
  if (slices.empty() || !std::ranges::all_of(slices, is_slice_variable)) {
    throw InvalidArgumentError(
        fmt::format("var_list: the list under {} must hold one or more slices, and no whole variable", quote(key)));
  }
  const Variable& first = slices[0];
  for (const Variable& slice : slices) {
    if (slice.name() != first.name() || slice.options().part_of.shape != first.options().part_of.shape ||
        slice.value().dtype != first.value().dtype) {
      const auto describe = [](const Variable& one) {
        return fmt::format("{} {} {}", quote(one.name()), dtype_name(one.value().dtype),
                           shape_text(one.options().part_of.shape));
      };
      throw InvalidArgumentError(fmt::format("var_list: the slices under {} are of different tensors, {} and {}",
                                             quote(key), describe(first), describe(slice)));
    }
  }
}

/// Turns the entries of one name after another into saveables.
class SaveableCollector {
 public:
  void add(const std::string& name, std::span<const VarListEntry* const> entries) {
    const auto is_loose_slice = [](const VarListEntry* entry) {
      const auto* variable = std::get_if<Variable>(&entry->value);
      return !entry->key && variable != nullptr && is_slice_variable(*variable);
    };
    if (std::ranges::all_of(entries, is_loose_slice)) {
      std::vector<Variable> slices;
      for (const VarListEntry* entry : entries) {
        slices.push_back(std::get<Variable>(entry->value));
      }
      add_slices(name, slices);
    } else if (entries.size() > 1) {
      throw InvalidArgumentError(
          fmt::format("var_list: the name {} is given to {} things that are not slices of one tensor", quote(name),
                      entries.size()));
    } else if (const auto* variable = std::get_if<Variable>(&entries[0]->value)) {
      add_one(name, variable->identity(), std::make_shared<VariableSaveable>(name, *variable, false));
    } else if (const auto* slices = std::get_if<std::vector<Variable>>(&entries[0]->value)) {
      add_slices(name, *slices);
    } else {
      const auto& saveable = std::get<std::shared_ptr<SaveableObject>>(entries[0]->value);
      add_one(name, saveable.get(), saveable);
    }
  }

  SaveableList take() { return std::move(saveables_); }

 private:
  void add_slices(const std::string& name, std::span<const Variable> slices) {
    check_slices_of_one_tensor(name, slices);
    for (const Variable& slice : slices) {
      add_one(name, slice.identity(), std::make_shared<VariableSaveable>(name, slice, true));
    }
  }

  void add_one(const std::string& name, const void* identity, std::shared_ptr<SaveableObject> saveable) {
    if (const auto [earlier, is_new] = names_.try_emplace(identity, name); !is_new) {
      throw InvalidArgumentError(
          fmt::format("var_list: one thing is given twice, as {} and as {}", quote(earlier->second), quote(name)));
    }
    saveables_.push_back(std::move(saveable));
  }

  std::unordered_map<const void*, std::string_view> names_;
  SaveableList saveables_;
};

}  // namespace

VariableSaveable::VariableSaveable(const std::string& key, Variable variable, bool as_slice)
    : SaveableObject(key, {{key, TensorView(variable.value()), as_slice ? variable.options().part_of : ShapeAndSlice(),
                            variable.options().device}}),
      variable_(std::move(variable)) {}

void VariableSaveable::restore(std::span<const Tensor> tensors, const std::vector<Shape>* /*shapes*/) {
  const MutableTensorView& value = variable_.value();
  if (tensors.size() != 1 || tensors[0].dtype() != value.dtype ||
      element_count(tensors[0].shape()) != element_count(value.shape)) {
    throw MismatchError(fmt::format("variable {} takes one tensor of {} {}", quote(name()), dtype_name(value.dtype),
                                    shape_text(value.shape)));
  }
  assign_variable(variable_, {value.dtype, value.shape, tensors[0].data()});
}

SaveableList saveables_of(const VarList& var_list) {
  std::vector<const VarListEntry*> sorted;
  sorted.reserve(var_list.size());
  for (const VarListEntry& entry : var_list) {
    sorted.push_back(&entry);
  }
  std::ranges::stable_sort(sorted, {},
                           [](const VarListEntry* entry) -> std::string_view { return name_in_list(*entry); });
  SaveableCollector collector;
  for (auto first = sorted.begin(); first != sorted.end();) {
    const std::string& name = name_in_list(**first);
    const auto end =
        std::find_if(first, sorted.end(), [&](const VarListEntry* entry) { return name_in_list(*entry) != name; });
    collector.add(name, {first, end});
    first = end;
  }
  return collector.take();
}

std::string canonical_device(std::string_view device) {
  static constinit StaticRegex place(R"(/*(job|replica|task):([^/:]+)(?:/+|$))");
  static constinit StaticRegex processor(R"(/*(?:device:(\w+)|((?i:[cgt]pu)))(?::(\d{1,9}|\*))?(?:/+|$))");
  std::map<std::string, std::string> places;
  std::string tail;
  for (re2::StringPiece rest(device.data(), device.size()); !rest.empty() && rest != "/";) {
    std::string kind;
    std::string short_kind;
    std::string value;
    if (RE2::Consume(&rest, *place, &kind, &value)) {
      places[kind] = value;
    } else if (tail.empty() && RE2::Consume(&rest, *processor, &kind, &short_kind, &value)) {
      std::ranges::transform(short_kind, std::back_inserter(kind), [](unsigned char c) { return std::toupper(c); });
      kind = kind == "cpu" ? "CPU" : kind == "gpu" ? "GPU" : kind;
      tail = fmt::format("/device:{}:{}", kind, value.empty() || value == "*" ? "*" : std::to_string(std::stoi(value)));
    } else {
      throw InvalidArgumentError(fmt::format("{} is not a device, such as '/job:ps/task:0/cpu:0'", quote(device)));
    }
  }
  // The alphabet happens to give TensorFlow's order: job, replica, task.
  std::string name;
  for (const auto& [kind, value] : places) {
    name += fmt::format("/{}:{}", kind, value);
  }
  return name + tail;
}

std::vector<SaveableList> group_by_device(Saveables saveables) {
  std::map<std::string_view, std::string> canonical = {{"", ""}};
  const auto device_of = [&](const SaveSpec& spec) -> const std::string& {
    const auto known = canonical.find(spec.device);
    return known != canonical.end() ? known->second : canonical[spec.device] = canonical_device(spec.device);
  };
  std::map<std::string, SaveableList> by_device;
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    const std::vector<SaveSpec>& specs = saveable->specs();
    const std::string device = specs.empty() ? "" : device_of(specs[0]);
    for (const SaveSpec& spec : specs) {
      if (device_of(spec) != device) {
        throw InvalidArgumentError(fmt::format("saveable {}: to be sharded it must be on one device, not on {} and {}",
                                               quote(saveable->name()), quote(device), quote(device_of(spec))));
      }
    }
    by_device[device].push_back(saveable);
  }
  std::vector<SaveableList> shards;
  shards.reserve(by_device.size());
  for (auto& [device, shard] : by_device) {
    shards.push_back(std::move(shard));
  }
  return shards;
}

void add_specs(Writer& writer, Saveables saveables, std::optional<int> shard, std::vector<Tensor>& made) {
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    if (const VariableSaveable* variable = as_variable(*saveable); variable != nullptr && variable->device_memory()) {
      const SaveSpec& spec = saveable->specs()[0];
      writer.add(spec.name, stream_from(variable->device_memory(), spec.dtype(), variable->variable().value().shape),
                 {spec.slice_spec, shard});
      continue;
    }
    for (const SaveSpec& spec : saveable->specs()) {
      const auto* lazy = std::get_if<LazyTensor>(&spec.value);
      if (lazy != nullptr && made.emplace_back(lazy->produce()).dtype() != lazy->dtype) {
        throw InvalidArgumentError(fmt::format("tensor {}: its spec says {}, but its value is {}", quote(spec.name),
                                               dtype_name(lazy->dtype), dtype_name(made.back().dtype())));
      }
      writer.add(spec.name, lazy != nullptr ? made.back().view() : std::get<TensorView>(spec.value),
                 {spec.slice_spec, shard});
    }
  }
}

}  // namespace tensorkeep::train
