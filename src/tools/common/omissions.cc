#include "tools/common/omissions.h"

#include <tuple>

#include "formats/table.h"
#include "tools/graph/saved_model_check.h"

namespace tensorkeep {
namespace {

auto kind_of_file(const Description& checkpoint) {
  const Reader& reader = checkpoint.reader();
  return std::tuple(checkpoint.objects() != nullptr, saved_model_around(reader).has_value(),
                    driver_of(reader.format()).is_tensorflows ? std::nullopt : std::optional(reader.format()));
}

}  // namespace

Omissions::Omissions(const Description& full, const Description& other)
    : full_(full), kinds_differ_(kind_of_file(full) != kind_of_file(other)) {
  for (std::size_t tensor = 0; tensor < other.size(); ++tensor) {
    other_has_optimizer_ |= other.purpose(tensor).is_training_state && !other.purpose(tensor).is_counter;
  }
}

bool Omissions::is_expected(std::size_t tensor) const {
  const Purpose& purpose = full_.purpose(tensor);
  if (purpose.is_copy || is_layout(full_, tensor)) {
    return true;
  }
  return kinds_differ_ && (purpose.role == Role::kOther || purpose.is_structure ||
                           (purpose.is_training_state && (purpose.is_counter || !other_has_optimizer_)));
}

bool is_layout(const Description& checkpoint, std::size_t tensor) {
  const ObjectPlace* place = checkpoint.place(tensor);
  return checkpoint.purpose(tensor).is_structure && (place == nullptr || place->tail == "OBJECT_CONFIG_JSON");
}

}  // namespace tensorkeep
