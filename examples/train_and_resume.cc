// Trains a small network with momentum. Kill it at any moment and start it again: it ends with the very same weights.
//
//   example_train_and_resume FOLDER [STEP_TO_DIE_AT]

#include <tensorkeep/checkpoint_manager.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace tk = tensorkeep;

namespace {

constexpr std::int64_t kHidden = 16;
constexpr std::int64_t kSteps = 2000;

/// y = output · tanh(kernel x + bias), for x of two numbers.
struct Network {
  std::vector<float> kernel = std::vector<float>(kHidden * 2);
  std::vector<float> bias = std::vector<float>(kHidden);
  std::vector<float> output = std::vector<float>(kHidden);

  void track(tk::train::Tracker& tracker) {
    tracker.add("kernel", tk::view_of(kernel, {kHidden, 2}));
    tracker.add("bias", bias);
    tracker.add("output", output);
  }
};

struct Momentum {
  tk::train::Slots slots;
  float rate = 0.02F;

  void track(tk::train::Tracker& tracker) {
    tracker.add("rate", rate);
    tracker.set_slots(slots);
  }

  void apply(std::vector<float>& weights, const std::vector<float>& gradient) {
    const std::span<float> velocity = slots.get(weights, "momentum").mutable_values<float>();
    for (std::size_t i = 0; i < weights.size(); ++i) {
      velocity[i] = 0.9F * velocity[i] - rate * gradient[i];
      weights[i] += velocity[i];
    }
  }
};

/// Its state is one number, so that the data carries on where it stopped.
struct Samples {
  std::uint32_t seed = 1;

  void track(tk::train::Tracker& tracker) { tracker.add("seed", seed); }

  float next() {
    seed = std::minstd_rand(seed)();
    return 2 * static_cast<float>(seed) / static_cast<float>(std::minstd_rand::max()) - 1;
  }
};

/// Learns a bit about the product of two numbers, and returns the squared error.
float train_step(Network& network, Momentum& optimizer, Samples& samples) {
  const float a = samples.next();
  const float b = samples.next();
  std::vector<float> hidden(kHidden);
  float error = -a * b;
  for (std::int64_t i = 0; i < kHidden; ++i) {
    hidden[i] = std::tanh(network.kernel[2 * i] * a + network.kernel[2 * i + 1] * b + network.bias[i]);
    error += network.output[i] * hidden[i];
  }
  Network gradient;
  for (std::int64_t i = 0; i < kHidden; ++i) {
    gradient.output[i] = error * hidden[i];
    gradient.bias[i] = error * network.output[i] * (1 - hidden[i] * hidden[i]);
    gradient.kernel[2 * i] = gradient.bias[i] * a;
    gradient.kernel[2 * i + 1] = gradient.bias[i] * b;
  }
  optimizer.apply(network.kernel, gradient.kernel);
  optimizer.apply(network.bias, gradient.bias);
  optimizer.apply(network.output, gradient.output);
  optimizer.rate *= 0.9995F;
  return error * error;
}

void train(const std::string& folder, std::int64_t step_to_die_at) {
  Network network;
  Momentum optimizer;
  Samples samples;
  std::int64_t step = 0;
  const auto initialize = [&] {
    for (std::vector<float>* weights : {&network.kernel, &network.bias}) {
      for (float& weight : *weights) {
        weight = samples.next();
      }
    }
  };

  const tk::train::Checkpoint checkpoint(
      {{"model", network}, {"optimizer", optimizer}, {"samples", samples}, {"step", step}});
  tk::train::CheckpointManager manager(checkpoint, folder,
                                       {.max_to_keep = 2, .init_fn = initialize, .save = {.asynchronous = true}});
  manager.restore_or_initialize();
  std::printf("starting at step %s\n", std::to_string(step).c_str());
  std::fflush(stdout);

  float loss = 0;
  while (step < kSteps) {
    loss = train_step(network, optimizer, samples);
    if (++step % 200 == 0) {
      manager.save({.checkpoint_number = step});
    }
    if (step == step_to_die_at) {
      std::raise(SIGKILL);
    }
  }
  manager.wait();
  std::printf("loss %g\n", loss);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s FOLDER [STEP_TO_DIE_AT]\n", argv[0]);
    return 2;
  }
  train(argv[1], argc > 2 ? std::stoll(argv[2]) : -1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
