#include "tensorkeep/options.h"

namespace tensorkeep {

std::string_view format_name(Format format) {
  switch (format) {
    case Format::kV1:
      return "v1";
    case Format::kV2:
      return "v2";
    case Format::kSafetensors:
      return "safetensors";
    case Format::kNpz:
      return "npz";
  }
  return "unknown";
}

}  // namespace tensorkeep
