#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "tensorkeep/dtype.h"

namespace tensorkeep {

enum class NumberKind { kFloat, kComplex, kSigned, kUnsigned, kBool, kNone };

/// The facts about one dtype that do not depend on a file format.
struct DTypeTraits {
  DType dtype;
  std::string_view name;
  std::size_t size;
  NumberKind kind;
  /// Whether TensorFlow can join this dtype from slices. Never slice another one unless the caller asked for it.
  bool tensorflow_joins;
};

inline bool is_in_tensorflow(DType dtype) { return dtype < DType::kFloat8E8M0Fnu; }

/// Every dtype that both tensorkeep and TensorFlow know.
std::span<const DTypeTraits> known_dtypes();

/// For an unknown dtype, the name "unknown", size 0 and kind kNone.
const DTypeTraits& traits_of(DType dtype);

inline bool is_known(DType dtype) { return traits_of(dtype).size != 0; }

}  // namespace tensorkeep
