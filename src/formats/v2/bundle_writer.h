#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/parallel.h"
#include "engine/read/catalogue.h"
#include "engine/write/write_plan.h"

namespace tensorkeep {

/// Writes one V2 data file at `path` with `items` in the order given, syncs it if the plan is durable, and returns
/// where each one lies. Piece::file is left 0. `progress` counts WriteItem::bytes.
std::vector<format::Piece> write_data_file(const WritePlan& plan, const std::string& path,
                                           std::span<const WriteItem* const> items, Progress& progress);

}  // namespace tensorkeep
