#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/common/stored_array.h"
#include "formats/pickle/pickle.h"

namespace tensorkeep::pickle {

/// Teaches find_arrays one library's tensors.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  /// Whether the value `id` is one of its tensors.
  virtual bool is_tensor(Id id) const = 0;

  /// Whether the class or function `name` is the library's own, and is no loss to skip where it is no tensor.
  virtual bool is_familiar(std::string_view name) const = 0;

  /// The tensor `id` as `name`, and whatever goes beside it. Each defect is noted in its array.
  virtual std::vector<StoredArray> read(Id id, const std::string& name) const = 0;

  /// The values that `read` uses up for the tensor `id`, and that are themselves tensors.
  virtual std::vector<Id> parts(Id /*id*/) const { return {}; }
};

/// Lists the NumPy arrays, and the tensors that `library` knows if it is not null, which a pickle in `member` holds.
///
/// A tensor's name is `prefix` and the keys and positions that lead to it, joined by '/'. Within a PyTorch module it is
/// the key that `state_dict` gives. A tensor that nothing leads to is "unnamed/N". Objects of unknown classes are
/// searched for tensors, and named in a warning.
ParsedFile find_arrays(const Pickle& pickle, std::uint32_t member, const std::string& prefix,
                       const TensorReader* library);

}  // namespace tensorkeep::pickle
