#pragma once

#include "engine/driver.h"

/// As in FormatWriter.
namespace tensorkeep {

std::string write_safetensors(WritePlan plan, Staging& staging);
std::string safetensors_obstacle(std::string_view name, DType dtype, const Shape& shape);

}  // namespace tensorkeep
