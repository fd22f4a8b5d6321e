#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeep/slice.h"

/// The two sides of a port, a stored Keras model and a live PyTorch module, are described in the same terms: layers
/// that hold weights, and the steps through which data flows. Everything that compares them works on these.
namespace tensorkeep::port {

enum class LayerKind {
  kDense,
  kConvolution,
  kEmbedding,
  kBatchNorm,
  /// Layer, group, instance and RMS normalisation, whose weights look alike.
  kNorm,
  kPRelu,
  /// One level of a stack, with both of its directions.
  kRecurrent,
  kAttention,
  /// A single weight of which nothing is known but its shape.
  kTensor,
};

struct Weight {
  std::string name;
  Shape shape{};
};

/// How much is added before and after one axis. Cropping is negative.
using Margins = std::pair<std::int64_t, std::int64_t>;

/// How a convolution or a pooling slides over its input. Each member has an entry for each spatial axis.
struct Window {
  Shape size{};
  Shape stride{};
  Shape dilation{};
  /// For a transposed convolution, what is cut from the full result.
  std::vector<Margins> padding{};
  /// Whether an average counts that padding among its values. Keras' never does.
  bool counts_padding = false;
};

struct Layer {
  LayerKind kind = LayerKind::kTensor;
  /// What messages and `pairs` call it.
  std::string name{};
  /// By their role, in the words of the layer's own framework. A second direction has "backward/" before its roles.
  std::map<std::string, Weight, std::less<>> weights{};
  bool is_depthwise = false;
  bool is_transposed = false;
  /// Whether the first two axes of a dense kernel are its input, as the heads are at the end of an attention.
  bool joins_heads = false;
  /// What changes the output without being a weight, by the names of PyTorch's attributes and as Python spells it.
  std::map<std::string, std::string> settings{};
  /// Further names that it answers to, such as its path through the objects of a checkpoint.
  std::vector<std::string> other_names{};

  /// In the source, what is known of its place in an order in which data flows. See `precedes`.
  std::vector<std::int64_t> position{};
  /// In the source, as in Annotations::Layer.
  std::vector<std::string> holders{};
  /// In the source, why it is only paired if the user says so; empty for most.
  std::string uncertainty{};
  /// In the source, why no module can take it; empty for most.
  std::string obstacle{};
  /// Whether it takes no part in the pairing. Data then flows through it unchanged.
  bool is_set_aside = false;

  /// Null if it has none in that role.
  const Weight* weight(std::string_view role) const;
};

/// One operation in the flow of data, and the one value that it gives.
struct Step {
  enum class Kind {
    kInput,
    kOutput,
    /// A call of `layer`.
    kLayer,
    /// Works on each element of its inputs by itself.
    kElementwise,
    kConcatenate,
    kReshape,
    /// Moves, cuts, pads or removes whole axes, as `axes` tells.
    kAxes,
    /// Pools or resizes an image.
    kResample,
    /// Gives a value that has a layout of its own, with its features on `axis`.
    kFresh,
    kUnknown,
  };

  /// The axis of an input from which an axis of the result comes.
  struct AxisSource {
    std::size_t input = 0;
    std::size_t axis = 0;
  };

  Kind kind = Kind::kUnknown;
  /// Earlier steps.
  std::vector<std::size_t> inputs{};
  Shape shape{};
  /// The function or class, in its framework's spelling. For an input or an output, its key or its position.
  std::string operation{};
  /// What messages call it: a Keras layer, or the submodule in which it ran.
  std::string name{};
  /// Whether swapping the inputs would change the result.
  bool is_ordered = false;
  std::optional<std::size_t> layer{};
  /// The axis that holds the features or channels, or that is concatenated. A negative one counts from the end.
  std::int64_t axis = -1;
  /// How many axes from `axis` on a normalisation or a PReLU has weights for.
  std::size_t axis_count = 1;
  /// In the module: the one of the first two axes along which a recurrent layer or an attention runs.
  std::optional<std::size_t> sequence_axis{};
  /// Nothing for a new axis.
  std::vector<std::optional<AxisSource>> axes{};
  /// For each axis, if all that it does is to pad with zeros or to crop.
  std::vector<Margins> margins{};
  std::optional<Window> window{};
  /// In the source: equal for two steps only if they compute the same function.
  std::string configuration{};
  /// In the module: a Python expression for the layer of PyTorch that made the call, if one did.
  std::string owner{};
};

struct Model {
  std::vector<Layer> layers{};
  /// Each after its inputs. None if the source has no config.
  std::vector<Step> steps{};
};

/// What stands in the way of a port.
struct Doubt {
  /// A layer of the source, or of the module if the source has none for it.
  std::string layer;
  /// A clause that follows the layer's name.
  std::string reason;
  std::vector<std::string> candidates{};
};

/// Which layer of the module each layer of the source fills.
struct Matching {
  /// By the source's layers.
  std::vector<std::optional<std::size_t>> partner{};
  /// Whether the user chose the partner.
  std::vector<bool> is_by_hand{};
};

/// A setting in which the module differs from the source, so that the right weights give other outputs.
struct Difference {
  std::string layer;
  std::string module_layer;
  std::string setting;
  std::string in_source;
  std::string in_module;
  /// A line of Python that makes `module` agree. Empty if it takes a change of its code.
  std::string mend{};
};

/// What the stages of a port have to tell the user.
struct Findings {
  std::vector<Doubt> doubts{};
  std::vector<Difference> differences{};
  /// Sentences on what the weights' being right rests on, which deserve a warning.
  std::vector<std::string> assumptions{};
  /// Sentences that do not.
  std::vector<std::string> notes{};
};

/// The Layer::obstacle of a GRU that is not of the kind that PyTorch has.
constexpr std::string_view kResetBefore = "is a GRU with reset_after=False, which no layer of PyTorch computes";

/// Whether the layer has one weight or statistic for each feature, and leaves the features where they are.
bool is_per_feature(LayerKind kind);

/// `axis` counted from the front. Nothing if a value of that rank has no such axis.
std::optional<std::size_t> resolve_axis(std::int64_t axis, std::size_t rank);

/// `shape` with its second axis moved to the end.
Shape with_channels_last(Shape shape);

/// The first of the axes over which a step's window slides, in a value of that rank.
std::size_t first_spatial_axis(const Step& step, std::size_t rank);

/// For each step, those that take its value.
std::vector<std::vector<std::size_t>> consumers_of(const Model& model);

/// For each layer, the steps that call it.
std::vector<std::vector<std::size_t>> calls_of(const Model& model);

/// The words and numbers of a name, in lower case and with no leading zeros: "Block_01/fc2" has block, 1, fc and 2.
std::vector<std::string> name_words(std::string_view name);

}  // namespace tensorkeep::port
