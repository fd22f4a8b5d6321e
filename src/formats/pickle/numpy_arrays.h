#pragma once

#include "formats/pickle/pickled_arrays.h"

namespace tensorkeep::pickle {

/// NumPy's arrays, whose bytes are within the pickle.
class NumpyArrays final : public TensorReader {
 public:
  /// `pickle`, which is in `member`, must outlive this object.
  NumpyArrays(const Pickle& pickle, std::uint32_t member) : pickle_(pickle), member_(member) {}

  bool is_tensor(Id id) const override;
  bool is_familiar(std::string_view name) const override;
  std::vector<StoredArray> read(Id id, const std::string& name) const override;

  /// For an array of Python objects, the list of them; or the one object, if the array has no axes.
  std::optional<Id> objects_in(Id id) const;

 private:
  void describe(Id id, StoredArray& array) const;

  const Pickle& pickle_;
  std::uint32_t member_;
};

}  // namespace tensorkeep::pickle
