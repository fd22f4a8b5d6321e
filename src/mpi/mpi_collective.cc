#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <numeric>
#include <thread>

#include "tensorkeep/error.h"
#include "tensorkeep/mpi.h"

namespace tensorkeep {
namespace {

bool mpi_is_running() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

void require_usable_mpi() {
  if (!mpi_is_running()) {
    throw InvalidArgumentError("an MPI group can be used only between MPI_Init and MPI_Finalize");
  }
  int level = 0;
  int is_main = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  if (is_main == 0 && level < MPI_THREAD_MULTIPLE) {
    throw InvalidArgumentError("a save on another thread needs MPI to be initialised with MPI_THREAD_MULTIPLE");
  }
}

void check_mpi(int code) {
  if (code != MPI_SUCCESS) {
    std::string text(MPI_MAX_ERROR_STRING, '\0');
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    throw IoError("MPI failed: " + text.substr(0, length));
  }
}

/// All ranks know the size, so all of them throw.
int mpi_count(std::uint64_t bytes) {
  if (bytes > INT_MAX) {
    throw UnsupportedError(fmt::format("{} bytes of metadata are past MPI's limit of {}", bytes, INT_MAX));
  }
  return static_cast<int>(bytes);
}

class MpiCollective : public Collective {
 public:
  MpiCollective(MPI_Comm original, std::chrono::milliseconds timeout) : timeout_(timeout) {
    Shared& shared = *shared_;
    complete([&](MPI_Request* request) { return MPI_Comm_idup(original, &shared.communicator, request); });
    check_mpi(MPI_Comm_set_errhandler(shared_->communicator, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(shared_->communicator, &rank_));
    check_mpi(MPI_Comm_size(shared_->communicator, &size_));
  }

  ~MpiCollective() override {
    if (shared_ && mpi_is_running()) {
      MPI_Comm_free(&shared_->communicator);
    }
  }

  MpiCollective(const MpiCollective&) = delete;
  MpiCollective& operator=(const MpiCollective&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::vector<std::string> gather(std::string message) override {
    Shared& shared = start_call(std::move(message));
    shared.sizes.resize(size_);
    complete([&](MPI_Request* request) {
      return MPI_Iallgather(&shared.size, 1, MPI_UINT64_T, shared.sizes.data(), 1, MPI_UINT64_T, shared.communicator,
                            request);
    });
    const int total = mpi_count(std::reduce(shared.sizes.begin(), shared.sizes.end()));
    shared.counts.assign(shared.sizes.begin(), shared.sizes.end());
    shared.offsets.resize(size_);
    std::exclusive_scan(shared.counts.begin(), shared.counts.end(), shared.offsets.begin(), 0);
    shared.gathered.resize(rank_ == 0 ? total : 0);
    complete([&](MPI_Request* request) {
      return MPI_Igatherv(shared.message.data(), shared.counts[rank_], MPI_BYTE, shared.gathered.data(),
                          shared.counts.data(), shared.offsets.data(), MPI_BYTE, 0, shared.communicator, request);
    });
    const std::string gathered = std::move(shared.gathered);
    std::vector<std::string> messages;
    for (int rank = 0; rank_ == 0 && rank < size_; ++rank) {
      messages.push_back(gathered.substr(shared.offsets[rank], shared.counts[rank]));
    }
    return messages;
  }

  std::string broadcast(std::string message) override {
    Shared& shared = start_call(std::move(message));
    complete([&](MPI_Request* request) {
      return MPI_Ibcast(&shared.size, 1, MPI_UINT64_T, 0, shared.communicator, request);
    });
    const int count = mpi_count(shared.size);
    shared.message.resize(count);
    complete([&](MPI_Request* request) {
      return MPI_Ibcast(shared.message.data(), count, MPI_BYTE, 0, shared.communicator, request);
    });
    return std::move(shared.message);
  }

 private:
  /// All that MPI is given pointers to.
  struct Shared {
    MPI_Comm communicator = MPI_COMM_NULL;
    std::string message;
    std::uint64_t size = 0;
    std::vector<std::uint64_t> sizes;
    std::vector<int> counts;
    std::vector<int> offsets;
    std::string gathered;
  };

  Shared& start_call(std::string message) {
    if (!shared_) {
      throw IoError(fmt::format("rank {} has already lost contact with its group", rank_));
    }
    require_usable_mpi();
    shared_->size = message.size();
    shared_->message = std::move(message);
    return *shared_;
  }

  template <typename Start>
  void complete(const Start& start) {
    // A collective call cannot be cancelled, so if it fails, MPI keeps its buffers for good.
    Shared* const lent = shared_.release();
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(start(&request));
    wait_for(request);
    shared_.reset(lent);
  }

  /// MPI_Wait has no timeout, and spins on a processor that a rank which is still writing could use.
  void wait_for(MPI_Request& request) const {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE)), done == 0;) {
      const auto waited =
          std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
      if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) > timeout_) {
        throw IoError(fmt::format("lost contact with the group: not every rank answered within {:g} s",
                                  std::chrono::duration<double>(timeout_).count()),
                      ETIMEDOUT);
      }
      std::this_thread::sleep_for(std::min<std::chrono::microseconds>(waited / 16, std::chrono::milliseconds(2)));
    }
  }

  std::chrono::milliseconds timeout_;
  /// Null after a failure.
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

std::shared_ptr<Collective> mpi_collective(const MpiOptions& options) {
  require_usable_mpi();
  if (options.timeout.count() <= 0) {
    throw InvalidArgumentError("the timeout of an MPI group must be positive");
  }
  MPI_Comm communicator = options.communicator ? MPI_Comm_f2c(*options.communicator) : MPI_COMM_WORLD;
  int is_inter = 0;
  if (communicator == MPI_COMM_NULL || (check_mpi(MPI_Comm_test_inter(communicator, &is_inter)), is_inter != 0)) {
    throw InvalidArgumentError("an MPI group needs an intracommunicator that this process belongs to");
  }
  return std::make_shared<MpiCollective>(communicator, options.timeout);
}

}  // namespace tensorkeep
