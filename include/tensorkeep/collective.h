#pragma once

#include <string>
#include <vector>

namespace tensorkeep {

/// The processes that save one checkpoint together. Only metadata passes through it.
///
/// All ranks make the same calls in the same order. A call that cannot complete because a rank is gone must throw
/// IoError instead of waiting for ever.
class Collective {
 public:
  virtual ~Collective() = default;

  /// This process's number, from 0.
  virtual int rank() const = 0;

  /// The number of processes.
  virtual int size() const = 0;

  /// On rank 0, every rank's `message` in rank order. Elsewhere, nothing.
  virtual std::vector<std::string> gather(std::string message) = 0;

  /// On every rank, rank 0's `message`.
  virtual std::string broadcast(std::string message) = 0;
};

}  // namespace tensorkeep
