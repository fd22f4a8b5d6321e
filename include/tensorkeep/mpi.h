#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "tensorkeep/collective.h"

/// Saving from MPI processes. Link to `tensorkeep::mpi`, which is built where MPI is installed.
namespace tensorkeep {

struct MpiOptions {
  /// The result of `MPI_Comm_c2f` for an intracommunicator. Nothing means `MPI_COMM_WORLD`.
  std::optional<int> communicator{};

  /// How long a rank waits for the others at any one step. It must cover the time that the slowest takes to write.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
};

/// A group for WriteOptions::group, on a duplicate of the communicator, so that its messages never meet the caller's.
/// Every rank must call this, after `MPI_Init`. The result serves one save at a time and may outlive `MPI_Finalize`.
/// A save on another thread than the main one, as in the background, needs `MPI_THREAD_MULTIPLE`.
///
/// Throws InvalidArgumentError if MPI is not running or the options are wrong, and IoError if not all ranks join in
/// time. Once a call has timed out or failed, all later calls on that group throw IoError.
std::shared_ptr<Collective> mpi_collective(const MpiOptions& options = {});

}  // namespace tensorkeep
