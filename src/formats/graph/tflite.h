#pragma once

#include <string>
#include <string_view>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::graph {

bool begins_as_tflite(std::string_view head);

/// The constant tensors of a TensorFlow Lite model, as stored. Beside a quantized NAME are NAME/scale, NAME/zero_point
/// and, if there are several scales, NAME/quantized_dimension.
ParsedFile parse_tflite(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::graph
