#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/pickle/pickled_arrays.h"

namespace tensorkeep::pytorch {

/// What a pickle says about a storage: a run of elements that is stored outside it, and that tensors are views of.
struct StorageReference {
  std::string key;
  /// The class, such as "FloatStorage".
  std::string class_name;
  /// The bytes of one element, and their number.
  std::uint64_t element_bytes;
  std::uint64_t count;
  /// Before PyTorch 0.4, a storage could be a part of another: the first element of that part, and its length.
  std::uint64_t view_start = 0;
  std::uint64_t view_count = 0;
};

/// Nothing unless `id` refers to a storage. Throws CorruptError if the reference is malformed, and UnsupportedError
/// for an unknown class.
std::optional<StorageReference> storage_reference(const pickle::Pickle& pickle, pickle::Id id);

/// For a class such as "FloatStorage". It is DType{} if no dtype stands for it. Throws UnsupportedError if unknown.
DType dtype_of_storage(std::string_view class_name);

/// Whether `name` is a class whose objects wrap one tensor, as PyTorch pickled parameters before 0.4.
bool is_variable_class(std::string_view name);

/// The tensor of a parameter: its first argument or, in the earliest files, the first part of its state. Or None.
pickle::Id wrapped_tensor(const pickle::Pickle& pickle, pickle::Id wrapper);

/// Says where the bytes of a storage are, or throws.
using StorageFinder = std::function<format::Piece(const StorageReference&)>;

/// The calls with which PyTorch rebuilds its tensors.
class TorchTensors final : public pickle::TensorReader {
 public:
  /// `pickle`, which is in `member`, must outlive this object.
  TorchTensors(const pickle::Pickle& pickle, std::uint32_t member, StorageFinder find_storage, bool big_endian)
      : pickle_(pickle), member_(member), find_storage_(std::move(find_storage)), big_endian_(big_endian) {}

  bool is_tensor(pickle::Id id) const override;
  bool is_familiar(std::string_view name) const override;
  std::vector<StoredArray> read(pickle::Id id, const std::string& name) const override;
  std::vector<pickle::Id> parts(pickle::Id id) const override;

 private:
  /// The call that makes a tensor, without the parameters and subclasses around it.
  struct Rebuilding {
    std::string_view function;
    pickle::Id arguments;
  };

  Rebuilding unwrap(pickle::Id id) const;
  StoredArray read_dense(pickle::Id id, const std::string& name) const;
  void describe_dense(pickle::Id id, StoredArray& array) const;
  void place_view(pickle::Id storage, std::int64_t start, Strides strides, StoredArray& array) const;
  void add_sparse_parts(pickle::Id data, const std::string& name, std::vector<StoredArray>& arrays) const;
  void add_scales(pickle::Id scheme, const std::string& name, std::vector<StoredArray>& arrays) const;
  StoredArray read_number(pickle::Id id, const std::string& name) const;

  const pickle::Pickle& pickle_;
  std::uint32_t member_;
  StorageFinder find_storage_;
  bool big_endian_;
};

}  // namespace tensorkeep::pytorch
