#pragma once

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"
#include "tensorkeep/writer.h"

namespace tensorkeep {

/// The same dtype, shape and bits.
bool operator==(const Tensor& a, const Tensor& b);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tensorkeep

namespace tensorkeep::test {

/// A new folder, which is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

  /// The names directly in it, sorted.
  std::vector<std::string> names() const;

 private:
  std::string path_;
};

/// The path of something under tests/fixtures, all of which TensorFlow wrote.
std::string fixture(std::string_view relative_path);

std::string contents_of(const std::string& path);
void set_contents(const std::string& path, std::string_view contents);

/// Random values of any dtype, the same for the same seed.
Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed = 1);

template <typename T>
Tensor tensor_of(const std::vector<T>& values, const Shape& shape) {
  return Tensor::copy_of(view_of(values, shape));
}

using Tensors = std::map<std::string, Tensor>;

/// Saves every tensor whole, and returns the path that opens the result.
std::string write_all(const std::string& path, const Tensors& tensors, const WriteOptions& options = {});

Tensors read_all(const std::string& path, const ReadOptions& options = {});

}  // namespace tensorkeep::test
