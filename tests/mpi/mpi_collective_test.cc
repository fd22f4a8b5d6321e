// Runs on three processes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <mpi.h>

#include <thread>

#include "tensorkeep/error.h"
#include "tensorkeep/mpi.h"

namespace tensorkeep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Rank 0's is empty, and the others are too long for MPI to send in one go.
std::string message_of(int rank) { return std::string(rank * 300'000, static_cast<char>(rank - 1)); }

TEST(Mpi, GatherAndBroadcastCarryAnyBytes) {
  const std::shared_ptr<Collective> group = mpi_collective();
  ASSERT_EQ(group->size(), 3);
  const std::vector<std::string> all = {message_of(0), message_of(1), message_of(2)};
  EXPECT_TRUE(group->gather(message_of(group->rank())) == (group->rank() == 0 ? all : std::vector<std::string>()));
  for (const std::string& message : all) {
    EXPECT_TRUE(group->broadcast(group->rank() == 0 ? message : "ignored") == message);
  }
}

TEST(Mpi, AGroupIsItsCommunicatorAndOutlivesIt) {
  const int world_rank = mpi_collective()->rank();
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, world_rank, &half);
  const std::shared_ptr<Collective> group = mpi_collective({.communicator = MPI_Comm_c2f(half)});
  MPI_Comm_free(&half);
  EXPECT_EQ(group->size(), world_rank == 1 ? 1 : 2);
  EXPECT_EQ(group->broadcast(std::to_string(world_rank)), std::to_string(world_rank % 2));
}

TEST(Mpi, WrongUseIsRefused) {
  EXPECT_THROW(mpi_collective({.communicator = MPI_Comm_c2f(MPI_COMM_NULL)}), InvalidArgumentError);
  EXPECT_THROW(mpi_collective({.timeout = {}}), InvalidArgumentError);
  const std::shared_ptr<Collective> group = mpi_collective();
  std::thread([&] {
    EXPECT_THAT([&] { group->broadcast(""); }, ThrowsMessage<InvalidArgumentError>(HasSubstr("MPI_THREAD_MULTIPLE")));
  }).join();
}

TEST(Mpi, NobodyWaitsForEverForARankThatStaysAway) {
  MPI_Barrier(MPI_COMM_WORLD);
  const std::shared_ptr<Collective> group = mpi_collective({.timeout = std::chrono::seconds(3)});
  if (group->rank() != 2) {
    EXPECT_THAT([&] { group->gather("here"); }, ThrowsMessage<IoError>(HasSubstr("within 3 s")));
    EXPECT_THAT([&] { group->broadcast(""); }, ThrowsMessage<IoError>(HasSubstr("already lost contact")));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace tensorkeep

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  MPI_Init(&argc, &argv);
  const std::shared_ptr<tensorkeep::Collective> outlives_mpi = tensorkeep::mpi_collective();
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
