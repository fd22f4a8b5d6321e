// Times what rank 0 computes when many ranks save together, and prints it as JSON.
//
//   bench_group_plan RANKS TENSORS REPLICAS
//
// Every rank holds a piece of every tensor. Each tensor is split by rows, and each piece is held by REPLICAS ranks.
#include "group/group_plan.h"

#include <fmt/core.h>

#include <chrono>

namespace tensorkeep {
namespace {

constexpr std::int64_t kRowsPerPiece = 16;
constexpr std::int64_t kColumns = 1024;

std::string simulated_offer(int piece, int pieces, int tensors) {
  static const Tensor rows(DType::kFloat32, {kRowsPerPiece, kColumns});
  const Placement placement{{{kRowsPerPiece * pieces, kColumns}, {{kRowsPerPiece * piece, kRowsPerPiece}, {}}}};
  std::vector<WriteItem> items;
  items.reserve(tensors);
  for (int tensor = 0; tensor < tensors; ++tensor) {
    items.emplace_back(fmt::format("model/layers/{}/attention/kernel_{}", tensor / 10, tensor % 10), rows.view(),
                       placement);
  }
  return encode_offer(items);
}

std::string simulated_receipt(std::size_t items) {
  constexpr std::uint64_t kBytes = kRowsPerPiece * kColumns * sizeof(float);
  std::vector<format::Piece> pieces(items);
  for (std::size_t item = 0; item < items; ++item) {
    pieces[item] = {.offset = item * kBytes, .size = kBytes, .checksums = {.whole = 0xDEADBEEF}};
  }
  return encode_receipt(pieces);
}

template <typename Action>
double seconds_for(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void time_group_plan(int ranks, int tensors, int replicas) {
  std::vector<std::string> offers(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    offers[rank] = simulated_offer(rank / replicas, ranks / replicas, tensors);
  }
  std::optional<GroupPlan> plan;
  std::string shares;
  const double planning = seconds_for([&] { shares = plan.emplace(std::move(offers)).encode_rank_shares(); });

  std::vector<std::string> receipts(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    receipts[rank] = simulated_receipt(decode_rank_share(shares, rank, tensors).items.size());
  }
  std::size_t index_bytes = 0;
  const double indexing = seconds_for([&] {
    for (int rank = 0; rank < ranks; ++rank) {
      plan->add_receipt(rank, receipts[rank]);
    }
    index_bytes = plan->encode_index(plan->shards()).size();
  });
  fmt::print("{{\"planning\": {}, \"indexing\": {}, \"index_bytes\": {}}}\n", planning, indexing, index_bytes);
}

}  // namespace
}  // namespace tensorkeep

int main(int argc, char** argv) {
  try {
    if (argc != 4) {
      throw std::invalid_argument("usage: bench_group_plan RANKS TENSORS REPLICAS");
    }
    tensorkeep::time_group_plan(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
