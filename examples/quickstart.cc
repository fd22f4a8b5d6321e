// Saves a checkpoint that TensorFlow can read, lists it, and reads a part of one tensor back.

#include <tensorkeep/reader.h>
#include <tensorkeep/writer.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace tk = tensorkeep;

int main() try {
  const std::vector<float> kernel = {0, 1, 2, 3, 4, 5};
  const std::int64_t step = 7;

  tk::Writer writer("run/model");
  writer.add("dense/kernel", tk::view_of(kernel, {3, 2}));
  writer.add("global_step", tk::TensorView{tk::DType::kInt64, {}, &step});
  writer.commit();

  const tk::Reader reader = tk::Reader::open("run/model");
  for (const tk::TensorInfo& tensor : reader.tensors()) {
    std::cout << tensor.name << ": " << tk::dtype_name(tensor.dtype) << ", " << tensor.bytes << " bytes\n";
  }

  std::vector<float> row(2);
  reader.read_into("dense/kernel", tk::view_of(row, {1, 2}), {{.start = 2, .length = 1}, {}});
  std::cout << "last row: " << row[0] << ' ' << row[1] << '\n';
} catch (const tk::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
