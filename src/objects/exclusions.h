#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/object_graph.h"

namespace re2 {
class RE2;
}

namespace tensorkeep::train {

/// The patterns of CheckpointReadOptions::exclude, and which of them have matched something.
class Exclusions {
 public:
  /// Throws InvalidArgumentError for a malformed pattern.
  explicit Exclusions(const std::vector<std::string>& patterns);

  bool empty() const { return patterns_.empty(); }

  /// Whether a pattern matches the whole of `name`.
  bool matches(std::string_view name) const;

  /// By node, whether it is left out: because `left_out` says so already, because a pattern matches one of its keys or
  /// the path of an edge to it, or because it can be reached only through such nodes.
  std::vector<bool> left_out_of(const ObjectGraph& graph, std::vector<bool> left_out = {}) const;

  /// Those that have matched nothing so far.
  std::vector<std::string> idle_patterns() const;

 private:
  struct Pattern {
    std::shared_ptr<const re2::RE2> expression;
    mutable bool has_matched = false;
  };

  std::vector<Pattern> patterns_;
};

/// The path that patterns see: the names of the edges as the program spells them, joined by '/'.
std::string plain_path(const std::string& parent, std::string_view edge);

}  // namespace tensorkeep::train
