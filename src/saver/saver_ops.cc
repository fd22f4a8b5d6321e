#include <fmt/core.h>

#include <typeinfo>

#include "core/parallel.h"
#include "folder/commit.h"
#include "folder/removal.h"
#include "formats/table.h"
#include "saver/saveable_restore.h"
#include "saver/saver_plan.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensor/box.h"

namespace tensorkeep::train {
namespace {

SaverDef saver_def_for(const SaverOptions& options) {
  SaverDef def = options.saver_def.value_or(SaverDef{"Const:0", "control_dependency:0", "restore_all"});
  std::string scope = options.name.empty() && !options.saver_def ? "save" : options.name;
  for (std::string* name : {&def.filename_tensor_name, &def.save_tensor_name, &def.restore_op_name}) {
    *name = join_path(scope, *name);
  }
  def.save_tensor_name.resize(options.build_save ? def.save_tensor_name.size() : 0);
  def.restore_op_name.resize(options.build_restore ? def.restore_op_name.size() : 0);
  def.max_to_keep = options.max_to_keep;
  def.sharded = options.sharded;
  def.keep_checkpoint_every_n_hours = static_cast<float>(options.keep_checkpoint_every_n_hours);
  def.version = options.write_version;
  return def;
}

void apply_saver_def(const SaverDef& def, SaverOptions& options) {
  if (def.save_tensor_name.empty() || def.restore_op_name.empty()) {
    throw InvalidArgumentError("saver_def must have a save_tensor_name and a restore_op_name");
  }
  options.write_version = def.version == 0 ? 1 : def.version;
  options.sharded = def.sharded;
  options.max_to_keep = def.max_to_keep;
  options.keep_checkpoint_every_n_hours = def.keep_checkpoint_every_n_hours;
  if (options.builder && options.builder->write_version() != options.write_version) {
    throw InvalidArgumentError(fmt::format("saver_def is of version {}, but the builder writes version {}",
                                           options.write_version, options.builder->write_version()));
  }
}

/// Nothing can tell whether the methods of a stock builder are called, so a shorter way to the same result is open.
template <typename Stock>
bool is_exactly(const BaseSaverBuilder& builder) {
  return typeid(builder) == typeid(Stock);
}

/// All shards through one Writer, which needs no parts and no merge.
std::string save_in_one_write(std::span<const SaveableList> shards, const std::string& prefix, WriteOptions options,
                              bool sharded) {
  options.shards = sharded ? static_cast<int>(shards.size()) : 0;
  Writer writer(prefix, std::move(options));
  std::vector<Tensor> made;
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    add_specs(writer, shards[shard], sharded ? std::optional(static_cast<int>(shard)) : std::nullopt, made);
  }
  return writer.commit();
}

/// Files of different V1 shards are never merged, so nothing else would notice that they contradict each other.
void check_specs_across_shards(std::span<const SaveableList> shards) {
  std::vector<PieceInfo> pieces;
  for (const SaveableList& shard : shards) {
    for (const std::shared_ptr<SaveableObject>& saveable : shard) {
      for (const SaveSpec& spec : saveable->specs()) {
        pieces.push_back({spec.name, spec.dtype(), &spec.slice_spec.shape, &spec.slice_spec.slice});
      }
    }
  }
  check_pieces(pieces);
}

std::string save_shard_by_shard(BaseSaverBuilder& builder, std::span<const SaveableList> shards,
                                const std::string& prefix, const WriteOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(prefix, options.io);
  const auto count = static_cast<int>(shards.size());
  std::vector<std::string> filenames;
  const auto write_shards = [&](const auto& filename_of) {
    for (int shard = 0; shard < count; ++shard) {
      filenames.push_back(filename_of(shard));
    }
    parallel_for(shards.size(), thread_count(options.io.threads),
                 [&](std::size_t shard, Scratch&) { builder.save_op(filenames[shard], shards[shard], options); });
  };
  if (index_path_of(driver_of(options.format), prefix).empty()) {
    check_specs_across_shards(shards);
    Commit commit(*storage, prefix, options.format, options.durable);
    commit.begin(count);
    write_shards([&](int shard) { return commit.shard_path(shard); });
    return commit.publish(nullptr);
  }
  const PartsFolder parts(*storage, prefix, options.durable);
  write_shards([&](int shard) { return parts.part(shard, count); });
  merge_v2_checkpoints(filenames, prefix, {.io = options.io, .durable = options.durable});
  return prefix;
}

void require_built_for(bool is_built, std::string_view use) {
  if (!is_built) {
    throw InvalidArgumentError(fmt::format("this saver was not built for {}", use));
  }
}

}  // namespace

SaverOptions with_defaults(SaverOptions options) {
  if (options.saver_def) {
    apply_saver_def(*options.saver_def, options);
  }
  if (!options.builder) {
    options.builder = std::make_shared<BulkSaverBuilder>(options.write_version);
  }
  options.write_version = options.builder->write_version();
  if (options.max_to_keep < 0) {
    throw InvalidArgumentError(fmt::format("max_to_keep cannot be {}; 0 keeps every checkpoint", options.max_to_keep));
  }
  if (!options.build_save && !options.build_restore) {
    throw InvalidArgumentError("a saver must be built for saving, for restoring or for both");
  }
  return options;
}

std::vector<format::GraphVariable> SaverOps::Plan::graph_variables(const Reader* saved) const {
  std::vector<format::GraphVariable> variables;
  for (const std::shared_ptr<SaveableObject>& saveable : saveables) {
    const VariableSaveable* variable = as_variable(*saveable);
    for (const SaveSpec& spec : saveable->specs()) {
      const auto* view = std::get_if<TensorView>(&spec.value);
      const ShapeAndSlice& part = spec.slice_spec;
      Shape shape = view != nullptr       ? view->shape
                    : !part.slice.empty() ? shape_of(resolve(part.slice, part.shape))
                    : saved != nullptr    ? saved->info(spec.name).shape
                                          : Shape();
      variables.push_back({spec.name, spec.dtype(), std::move(shape), part,
                           variable != nullptr && variable->variable().options().trainable});
    }
  }
  return variables;
}

SaverOps::SaverOps(const VarList& var_list, SaverOptions options) {
  Plan plan{with_defaults(std::move(options)), {}, saveables_of(var_list), {}};
  if (plan.saveables.empty() && !plan.options.allow_empty) {
    throw InvalidArgumentError("there is nothing to save: var_list is empty, and allow_empty is off");
  }
  plan.saver_def = saver_def_for(plan.options);
  plan.shards = plan.options.sharded ? group_by_device(plan.saveables) : std::vector<SaveableList>(1, plan.saveables);
  plan_ = std::make_shared<const Plan>(std::move(plan));
}

const SaverDef& SaverOps::saver_def() const { return plan_->saver_def; }

bool SaverOps::empty() const { return plan_->saveables.empty(); }

std::string SaverOps::save(std::optional<std::string_view> prefix) const {
  const SaverOptions& options = plan_->options;
  require_built_for(options.build_save, "saving");
  std::string path(prefix.value_or(options.filename));
  if (empty()) {
    return path;
  }
  const WriteOptions write{.io = options.io,
                           .format = options.write_version == 1 ? Format::kV1 : Format::kV2,
                           .durable = options.durable,
                           .allow_holes = true};
  BaseSaverBuilder& builder = *options.builder;
  const bool is_stock = is_exactly<BulkSaverBuilder>(builder) || is_exactly<BaseSaverBuilder>(builder);
  if (options.sharded && !is_stock) {
    return save_shard_by_shard(builder, plan_->shards, path, write);
  }
  if (is_stock) {
    return save_in_one_write(plan_->shards, path, write, options.sharded);
  }
  builder.save_op(path, plan_->saveables, write);
  return path;
}

void SaverOps::restore(std::optional<std::string_view> path) const {
  require_built_for(plan_->options.build_restore, "restoring");
  if (!empty()) {
    restore(Reader::open(path.value_or(plan_->options.filename), {plan_->options.io}));
  }
}

void SaverOps::restore(const Reader& checkpoint) const {
  const SaverOptions& options = plan_->options;
  require_built_for(options.build_restore, "restoring");
  const RestoreRules rules{options.reshape, options.restore_sequentially};
  KeysByFullName keys(checkpoint);
  if (is_exactly<BulkSaverBuilder>(*options.builder)) {
    const std::optional<SaveableList> rekeyed = keys.rekeyed(plan_->saveables);
    const Saveables saveables = rekeyed ? *rekeyed : plan_->saveables;
    Mismatches mismatches(checkpoint);
    find_mismatches(saveables, rules.reshape, mismatches);
    mismatches.throw_if_any();
    restore_in_place(checkpoint, saveables, rules);
    return;
  }
  std::vector<SaveableList> shards;
  for (const SaveableList& shard : plan_->shards) {
    shards.push_back(keys.rekeyed(shard).value_or(shard));
  }
  restore_through(*options.builder, checkpoint, shards, options.sharded, rules);
}

}  // namespace tensorkeep::train
