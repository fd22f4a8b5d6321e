#pragma once

#include <cstddef>

#include "tools/common/description.h"

namespace tensorkeep {

/// What one checkpoint may lack of another and still be the same model.
///
/// Files of different kinds, such as a checkpoint, its SavedModel and its export, keep different bookkeeping, and some
/// keep no optimizer. Between files of one kind, only the description of the objects may be missing.
class Omissions {
 public:
  /// Both must outlive this object.
  Omissions(const Description& full, const Description& other);

  /// Whether it is no difference if the other checkpoint has nothing for this tensor of the full one.
  bool is_expected(std::size_t tensor) const;

 private:
  const Description& full_;
  bool kinds_differ_;
  bool other_has_optimizer_ = false;
};

/// Whether the tensor only records how objects were laid out or when they were saved, so that two files may differ in
/// it and hold the same state.
bool is_layout(const Description& checkpoint, std::size_t tensor);

}  // namespace tensorkeep
