#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/collective.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

/// The group itself failed, so this rank cannot know what the others did.
class LostContactError : public IoError {
 public:
  using IoError::IoError;
};

/// One step that all ranks take together: each runs `report`, rank 0 runs `decide` on the results in rank order, and
/// every rank returns what `decide` did.
///
/// If either function throws anywhere, it throws everywhere: the rank at fault its own exception, the others an Error
/// of the same type and text. `decide` runs only if every rank has reported, and has named the same `step`.
/// Throws LostContactError if the group fails, which on rank 0 may be after `decide` has returned.
std::string run_round(Collective& group, std::string_view step, const std::function<std::string()>& report,
                      const std::function<std::string(std::vector<std::string> reports)>& decide);

}  // namespace tensorkeep
