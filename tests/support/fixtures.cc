#include "support/fixtures.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "core/crc32c.h"
#include "core/text.h"
#include "storage/files.h"
#include "tensor/box.h"

namespace tensorkeep {
namespace {

std::string_view number_bytes(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), byte_size(tensor.dtype(), tensor.shape())};
}

}  // namespace

bool operator==(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) {
    return false;
  }
  return holds_strings(a.dtype()) ? std::ranges::equal(a.values<std::string>(), b.values<std::string>())
                                  : number_bytes(a) == number_bytes(b);
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  out << dtype_name(tensor.dtype()) << shape_text(tensor.shape());
  return holds_strings(tensor.dtype()) ? out : out << " with CRC " << crc32c(number_bytes(tensor));
}

}  // namespace tensorkeep

namespace tensorkeep::test {

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "tensorkeep-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) {
    throw IoError(path_ + ": cannot make the folder", errno);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> names = local_storage()->list(path_);
  std::ranges::sort(names);
  return names;
}

std::string fixture(std::string_view relative_path) { return TENSORKEEP_FIXTURES "/" + std::string(relative_path); }

std::string contents_of(const std::string& path) { return read_file(*local_storage(), path, UINT64_MAX); }

void set_contents(const std::string& path, std::string_view contents) {
  write_file(*local_storage(), path, contents, false);
}

Tensor random_tensor(DType dtype, const Shape& shape, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor tensor(dtype, shape);
  if (holds_strings(dtype)) {
    for (std::string& text : tensor.mutable_values<std::string>()) {
      text.resize(random() % 4 == 0 ? random() % 200 : random() % 8);
      std::ranges::generate(text, [&] { return static_cast<char>(random()); });
    }
    return tensor;
  }
  const std::uint64_t mask = dtype == DType::kBool ? 0x0101010101010101 : UINT64_MAX;
  const std::size_t size = byte_size(dtype, shape);
  for (std::size_t offset = 0; offset < size; offset += sizeof mask) {
    const std::uint64_t bits = random() & mask;
    std::memcpy(static_cast<char*>(tensor.data()) + offset, &bits, std::min(sizeof bits, size - offset));
  }
  return tensor;
}

std::string write_all(const std::string& path, const Tensors& tensors, const WriteOptions& options) {
  Writer writer(path, options);
  for (const auto& [name, tensor] : tensors) {
    writer.add(name, tensor.view());
  }
  return writer.commit();
}

Tensors read_all(const std::string& path, const ReadOptions& options) {
  const Reader reader = Reader::open(path, options);
  Tensors tensors;
  for (const TensorInfo& info : reader.tensors()) {
    tensors.emplace(info.name, reader.read(info.name));
  }
  return tensors;
}

}  // namespace tensorkeep::test
