#include "formats/common/format_limits.h"

#include <fmt/core.h>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::limits {

void require_modest_expansion(std::uint64_t stored, std::uint64_t expanded) {
  if (expanded > kFreeExpansionBytes && expanded / kExpansion > stored) {
    throw UnsupportedError(fmt::format("its {} expand to {} or more, past the limit of {} times", size_text(stored),
                                       size_text(expanded), kExpansion));
  }
}

void EntryBudget::add(std::size_t name_bytes) {
  if (++entries_ > kEntries) {
    throw UnsupportedError(fmt::format("it has more entries than the limit of {}", kEntries));
  }
  if ((name_bytes_ += name_bytes) > kNameBytes) {
    throw UnsupportedError(fmt::format("its names together are past the limit of {}", size_text(kNameBytes)));
  }
}

void require_modest_nesting(std::size_t depth) {
  if (depth > kNesting) {
    throw UnsupportedError(fmt::format("it is nested more deeply than the limit of {} levels", kNesting));
  }
}

}  // namespace tensorkeep::limits
