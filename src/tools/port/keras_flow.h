#pragma once

#include <vector>

#include "tensorkeep/reader.h"
#include "tools/port/model.h"

namespace tensorkeep::port {

/// Adds to `source` the steps that its Keras config describes, if it has one, and gives its layers their settings.
/// Sizes that the config leaves open are taken from the `examples` of the model's inputs. A layer within one of an
/// unknown class gets no step. Throws CorruptError for a config that makes no sense, and UnsupportedError for one of
/// more than a million steps.
void add_keras_flow(Model& source, const Reader& reader, const std::vector<Shape>& examples, const IoOptions& io);

}  // namespace tensorkeep::port
