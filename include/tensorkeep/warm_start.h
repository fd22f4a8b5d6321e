#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"
#include "tensorkeep/variable.h"

/// Starting some of a model's variables from another model's checkpoint. Both calls take any path that Reader::open
/// does, assign at once, check everything first as SaverOps::restore does, and give a slice its own part of a tensor.
namespace tensorkeep::train {

/// What one variable was filled from. The slices of one tensor are reported once.
struct Assignment {
  std::string variable;
  std::string tensor;

  friend bool operator==(const Assignment&, const Assignment&) = default;
};

/// One entry of an assignment map.
struct AssignmentRule {
  /// A tensor's name, or a scope: "old/", or "/" for the root.
  std::string stored;
  /// For a tensor, a variable's name, or a variable or its slices. For a scope, a scope, whose every variable is
  /// filled.
  std::variant<std::string, std::vector<Variable>> live;
};

/// Applies `rules`, whose names and scopes refer to `variables`. Returns what it assigned, sorted by variable.
/// Throws InvalidArgumentError for a rule that selects nothing or pairs a scope with a name, and for two tensors that
/// would fill one variable.
std::vector<Assignment> init_from_checkpoint(std::string_view path, std::span<const AssignmentRule> rules,
                                             std::span<const Variable> variables = {}, const IoOptions& io = {});

/// Moves the rows of a variable to where their tokens now are. A vocabulary is a text file with one token on each line.
struct VocabInfo {
  std::string new_vocab;
  /// How many of its tokens count; -1 for all.
  std::int64_t new_vocab_size = -1;
  /// How many rows follow those of the tokens.
  std::int64_t num_oov_buckets = 0;
  std::string old_vocab{};
  std::int64_t old_vocab_size = -1;
  /// Gives the rows that have no old one, in order, as a tensor of the given shape. Null makes them zero.
  std::function<Tensor(DType dtype, const Shape& shape)> backup_initializer{};
  /// The axis that the tokens index.
  int axis = 0;
};

struct WarmStartOptions {
  IoOptions io{};

  /// A variable is selected if one of these matches the start of its name, or of that with ":0" after it.
  /// With none, only those in `var_name_to_vocab_info` are.
  std::vector<std::string> vars_to_warm_start{".*"};

  /// Whether a pattern matches the start of a name. Null reads patterns as RE2's regular expressions.
  std::function<bool(const std::string& pattern, const std::string& name)> matches{};

  /// Leave out the variables that are not trainable.
  bool only_trainable = true;

  std::map<std::string, VocabInfo> var_name_to_vocab_info{};

  /// Where the checkpoint has another name for a variable.
  std::map<std::string, std::string> var_name_to_prev_var_name{};
};

/// Fills the selected `variables`. Returns what it assigned, sorted by variable. Throws InvalidArgumentError for a
/// pattern that selects nothing, an entry about a variable that is not selected, and an ambiguous vocabulary.
std::vector<Assignment> warm_start(std::string_view path, std::span<const Variable> variables,
                                   const WarmStartOptions& options = {});

}  // namespace tensorkeep::train
