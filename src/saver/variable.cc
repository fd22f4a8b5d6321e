#include "tensorkeep/variable.h"

#include <fmt/core.h>

#include "core/errors.h"
#include "core/text.h"
#include "tensor/box.h"
#include "tensor/copy.h"

namespace tensorkeep::train {
namespace {

void check_variable(const MutableTensorView& value, const VariableOptions& options) {
  if (!options.device_memory) {
    validate(value);
  }
  const ShapeAndSlice& part_of = options.part_of;
  if (!part_of.slice.empty() && shape_of(resolve(part_of.slice, part_of.shape)) != value.shape) {
    throw InvalidArgumentError(fmt::format("its shape {} is not that of the slice {} of {}", shape_text(value.shape),
                                           slice_text(part_of.slice), shape_text(part_of.shape)));
  }
}

}  // namespace

Variable::Variable(std::string name, MutableTensorView value, VariableOptions options)
    : Variable(State{std::move(name), std::move(value), std::move(options)}) {}

Variable::Variable(std::string name, Tensor value, VariableOptions options)
    : Variable(State{std::move(name), value.mutable_view(), std::move(options), value}) {}

Variable::Variable(State state) : state_(std::make_shared<const State>(std::move(state))) {
  with_context([&] { return "variable " + quote(name()); }, [&] { check_variable(value(), options()); });
}

}  // namespace tensorkeep::train
