#include <fmt/core.h>

#include <algorithm>

#include "codec/object_graph.h"
#include "core/errors.h"
#include "core/text.h"

namespace tensorkeep::train {

std::optional<ObjectGraph> read_object_graph(const Reader& reader) {
  const TensorInfo* info = reader.find(kObjectGraphKey);
  if (info == nullptr) {
    return std::nullopt;
  }
  const auto describe = [&] { return fmt::format("{}: tensor {}", reader.path(), quote(kObjectGraphKey)); };
  if (info->dtype != DType::kString || !info->shape.empty()) {
    throw CorruptError(fmt::format("{} must be one string, but it is {} {}", describe(), dtype_name(info->dtype),
                                   shape_text(info->shape)));
  }
  const Tensor bytes = reader.read(kObjectGraphKey);
  return with_context(describe, [&] { return format::decode_object_graph(bytes.values<std::string>()[0]); });
}

std::span<const TensorInfo> tensors_of(const Reader& reader, const ObjectNode::Attribute& attribute) {
  const std::span<const TensorInfo> all = reader.tensors();
  const auto first = std::ranges::lower_bound(all, attribute.key, {}, &TensorInfo::name);
  if (first != all.end() && first->name == attribute.key) {
    return {first, first + 1};
  }
  if (attribute.key.find(format::kAttributesInfix) == std::string::npos) {
    return {};
  }
  return {first, std::partition_point(first, all.end(),
                                      [&](const TensorInfo& info) { return info.name.starts_with(attribute.key); })};
}

}  // namespace tensorkeep::train
