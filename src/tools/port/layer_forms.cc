#include "tools/port/layer_forms.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"

namespace tensorkeep::port {
namespace {

/// `kernel` is as PyTorch has it.
std::string kernel_form(const Shape& kernel, bool is_transposed) {
  if (is_transposed) {
    return fmt::format("transposed convolution {}, {} to {}", fmt::join(kernel.begin() + 2, kernel.end(), "x"),
                       kernel[0], kernel[1]);
  }
  if (element_count(kernel) == kernel[0] * kernel[1]) {
    return fmt::format("dense, {} to {}", kernel[1], kernel[0]);
  }
  return fmt::format("convolution {}, {} to {}", fmt::join(kernel.begin() + 2, kernel.end(), "x"), kernel[1],
                     kernel[0]);
}

std::string recurrent_form(std::int64_t inputs, std::int64_t units, std::int64_t gate_units, bool has_two_directions) {
  const std::string_view cell = gate_units == 4 * units ? "LSTM" : gate_units == 3 * units ? "GRU" : "RNN";
  return fmt::format("{}{}, {} to {}", has_two_directions ? "bidirectional " : "", cell, inputs, units);
}

std::string attention_form(const Shape& inputs, std::int64_t keys, std::int64_t values, std::int64_t outputs) {
  return fmt::format("attention, {} to {} by keys of {} and values of {}", shape_text(inputs), outputs, keys, values);
}

/// For the kinds whose weights have one layout on both sides, given the one that tells their size.
std::string simple_form(LayerKind kind, const Shape& shape) {
  Shape sizes = shape;
  std::erase(sizes, 1);
  const std::string_view name = kind == LayerKind::kBatchNorm ? "batch norm"
                                : kind == LayerKind::kNorm    ? "norm"
                                                              : "PReLU";
  return kind == LayerKind::kEmbedding ? "embedding " + shape_text(shape)
         : kind == LayerKind::kTensor  ? "tensor " + shape_text(sizes)
                                       : fmt::format("{} of {}", name, element_count(shape));
}

}  // namespace

Shape module_kernel_shape(const Layer& layer) {
  const Shape& kernel = layer.weights.at("kernel").shape;
  if (layer.kind == LayerKind::kDense) {
    const std::int64_t inputs = layer.joins_heads ? kernel[0] * kernel[1] : kernel[0];
    return {element_count(kernel) / inputs, inputs};
  }
  const std::int64_t inner = kernel.end()[-2];
  Shape shape = layer.is_depthwise ? Shape{inner * kernel.back(), 1} : Shape{kernel.back(), inner};
  shape.insert(shape.end(), kernel.begin(), kernel.end() - 2);
  return shape;
}

std::string stored_form(const Layer& layer, bool knows_classes) {
  const auto shape = [&](const std::string& role) -> const Shape& { return layer.weights.at(role).shape; };
  switch (layer.kind) {
    case LayerKind::kDense:
    case LayerKind::kConvolution:
      return kernel_form(module_kernel_shape(layer), knows_classes && layer.is_transposed);
    case LayerKind::kRecurrent:
      return recurrent_form(shape("kernel")[0], shape("recurrent_kernel")[0], shape("kernel")[1],
                            layer.weight("backward/kernel") != nullptr);
    case LayerKind::kAttention:
      return attention_form({shape("query/kernel")[0], shape("key/kernel")[0], shape("value/kernel")[0]},
                            shape("key/kernel")[1] * shape("key/kernel")[2],
                            shape("value/kernel")[1] * shape("value/kernel")[2], shape("output/kernel")[2]);
    default:
      return simple_form(layer.kind, layer.weights.begin()->second.shape);
  }
}

std::string module_form(const Layer& layer, bool knows_classes) {
  const auto shape = [&](const std::string& role) -> const Shape& { return layer.weights.at(role).shape; };
  if (layer.weights.empty()) {
    return "";
  }
  switch (layer.kind) {
    case LayerKind::kDense:
    case LayerKind::kConvolution:
      return kernel_form(shape("weight"), knows_classes && layer.is_transposed);
    case LayerKind::kRecurrent:
      return recurrent_form(shape("weight_ih")[1], shape("weight_hh")[1], shape("weight_ih")[0],
                            layer.weight("backward/weight_ih") != nullptr);
    case LayerKind::kAttention: {
      const std::int64_t size = shape("out_proj_weight")[0];
      const bool is_packed = layer.weight("in_proj_weight") != nullptr;
      return attention_form(
          {size, is_packed ? size : shape("k_proj_weight")[1], is_packed ? size : shape("v_proj_weight")[1]}, size,
          size, size);
    }
    default:
      return simple_form(layer.kind, layer.weights.rbegin()->second.shape);
  }
}

bool is_vector(const Shape& shape) {
  return std::ranges::count_if(shape, [](std::int64_t size) { return size != 1; }) <= 1;
}

}  // namespace tensorkeep::port
