#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "saver/mismatches.h"
#include "saver/saveables.h"

/// Filling saveables from a checkpoint, for the Saver and for warm starts.
namespace tensorkeep::train {

struct RestoreRules {
  bool reshape = false;
  bool sequentially = false;
};

/// Finds variables in an object-based checkpoint by the names that its graph records for them.
class KeysByFullName {
 public:
  explicit KeysByFullName(const Reader& checkpoint) : checkpoint_(checkpoint) {}

  /// `name`, unless nothing is stored under it and the graph has a variable of that name.
  /// Throws MismatchError if it has several.
  const std::string& key_for(const std::string& name);

  /// `saveables`, with each variable under key_for its key; nothing if that changes none.
  std::optional<SaveableList> rekeyed(Saveables saveables);

 private:
  const Reader& checkpoint_;
  std::optional<std::multimap<std::string, std::string>> keys_;
};

/// Notes each spec that the checkpoint lacks or holds in a form that does not fit.
void find_mismatches(Saveables saveables, bool reshape, Mismatches& mismatches);

/// Fills saveables that have no mismatches. Variables are read straight into their own memory.
void restore_in_place(const Reader& checkpoint, Saveables saveables, RestoreRules rules);

/// Fills the saveables of each shard with what `builder` returns for them.
void restore_through(BaseSaverBuilder& builder, const Reader& checkpoint, std::span<const SaveableList> shards,
                     bool sharded, RestoreRules rules);

}  // namespace tensorkeep::train
