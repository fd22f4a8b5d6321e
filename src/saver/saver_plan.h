#pragma once

#include <string>
#include <vector>

#include "codec/meta_graph.h"
#include "saver/saveables.h"
#include "tensorkeep/saver.h"

namespace tensorkeep::train {

/// `options` with a builder, and with what that builder and a `saver_def` decide written into the other fields.
/// Throws InvalidArgumentError if they are wrong or contradict each other.
SaverOptions with_defaults(SaverOptions options);

/// What the copies of a SaverOps share.
struct SaverOps::Plan {
  /// With their defaults filled in.
  SaverOptions options;
  SaverDef saver_def;
  /// In name order.
  SaveableList saveables;
  /// By device if sharded, and otherwise one.
  std::vector<SaveableList> shards;

  /// The variables of the `.meta` graph. Those of lazy specs have no shape unless `saved` is given.
  std::vector<format::GraphVariable> graph_variables(const Reader* saved) const;
};

}  // namespace tensorkeep::train
