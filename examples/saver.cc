// Trains for five more steps each time it is run: saver FOLDER. The folder must exist.

#include <tensorkeep/saver.h>
#include <tensorkeep/state_file.h>

#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

namespace train = tensorkeep::train;

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: saver FOLDER\n", stderr);
    return 2;
  }
  const std::string folder = argv[1];
  std::vector<float> weights(6);
  std::int64_t step = 0;
  train::Saver saver({train::Variable("dense/kernel", tensorkeep::view_of(weights, {2, 3})),
                      train::Variable("global_step", tensorkeep::view_of(std::span(&step, 1), {}))},
                     {.max_to_keep = 2});

  if (const auto latest = train::latest_checkpoint(folder)) {
    saver.restore(*latest);
  }
  for (const std::int64_t end = step + 5; step < end;) {
    for (float& weight : weights) {
      weight += 0.5F;
    }
    ++step;
    saver.save(folder + "/model", {.global_step = step});
  }
  return 0;
} catch (const tensorkeep::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
