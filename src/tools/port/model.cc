#include "tools/port/model.h"

#include <algorithm>
#include <cctype>

namespace tensorkeep::port {

const Weight* Layer::weight(std::string_view role) const {
  const auto found = weights.find(role);
  return found == weights.end() ? nullptr : &found->second;
}

bool is_per_feature(LayerKind kind) {
  return kind == LayerKind::kBatchNorm || kind == LayerKind::kNorm || kind == LayerKind::kPRelu;
}

std::optional<std::size_t> resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  return axis < -count || axis >= count ? std::nullopt : std::optional<std::size_t>(axis < 0 ? axis + count : axis);
}

Shape with_channels_last(Shape shape) {
  if (shape.size() > 2) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  return shape;
}

std::size_t first_spatial_axis(const Step& step, std::size_t rank) {
  return rank - (step.window ? step.window->size.size() : 0) - (step.axis == -1 ? 1 : 0);
}

std::vector<std::vector<std::size_t>> consumers_of(const Model& model) {
  std::vector<std::vector<std::size_t>> consumers(model.steps.size());
  for (std::size_t step = 0; step < model.steps.size(); ++step) {
    for (const std::size_t input : model.steps[step].inputs) {
      consumers[input].push_back(step);
    }
  }
  return consumers;
}

std::vector<std::vector<std::size_t>> calls_of(const Model& model) {
  std::vector<std::vector<std::size_t>> calls(model.layers.size());
  for (std::size_t step = 0; step < model.steps.size(); ++step) {
    if (const std::optional<std::size_t> layer = model.steps[step].layer) {
      calls[*layer].push_back(step);
    }
  }
  return calls;
}

std::vector<std::string> name_words(std::string_view name) {
  enum class Run { kNone, kLetters, kDigits };
  std::vector<std::string> words;
  Run previous = Run::kNone;
  for (const unsigned char byte : name) {
    const bool is_letter = byte >= 0x80 || std::isalpha(byte) != 0;
    const Run run = is_letter ? Run::kLetters : std::isdigit(byte) != 0 ? Run::kDigits : Run::kNone;
    if (run != Run::kNone) {
      if (run != previous) {
        words.emplace_back();
      } else if (words.back() == "0") {
        words.back().clear();
      }
      words.back() += static_cast<char>(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
    }
    previous = run;
  }
  return words;
}

}  // namespace tensorkeep::port
