#include "exercise.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "reliability/simulated_disk.h"
#include "tensor/box.h"
#include "tensor/copy.h"
#include "tensorkeep/reader.h"

namespace tensorkeep::fuzz {
namespace {

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) {
    return false;
  }
  if (holds_strings(a.dtype())) {
    return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  }
  const std::size_t size = byte_size(a.dtype(), a.shape());
  return size == 0 || std::memcmp(a.data(), b.data(), size) == 0;
}

Box middle_of(const Shape& shape) {
  Box box;
  for (const std::int64_t size : shape) {
    box.push_back({size / 3, size - size / 2});
  }
  return box;
}

bool read_tensor_every_way(const Reader& reader, const TensorInfo& info) {
  const ReadRequest request{info.name};
  const Box middle = middle_of(info.shape);
  Tensor whole;
  Tensor part;
  Tensor mapped;
  const bool is_read = succeeds([&] { whole = reader.read(info.name); });
  const bool part_is_read = succeeds([&] { part = reader.read(info.name, middle); });
  require(is_read == succeeds([&] { reader.check({&request, 1}); }), "a check agrees with a read");
  require(is_read == succeeds([&] {
            mapped = Tensor::copy_of(reader.map_many({&request, 1})[0].view);
          }),
          "a mapping agrees with a read");
  if (is_read) {
    require(same_elements(mapped, whole), "a mapping has the values of a read");
    require(part_is_read &&
                (volume(middle) == 0 || same_elements(part, Tensor::copy_of(subview(whole.mutable_view(), middle)))),
            "a partial read has the values of a whole one");
  }
  return is_read;
}

}  // namespace

std::vector<std::string_view> split_parts(std::string_view input, std::string_view mark) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = input.find(mark)) != std::string_view::npos;) {
    parts.push_back(input.substr(0, end));
    input.remove_prefix(end + mark.size());
  }
  parts.push_back(input);
  return parts;
}

test::DiskImage files_of_parts(std::span<const std::string_view> parts) {
  constexpr std::size_t kMostFiles = 16;
  test::DiskImage files;
  for (std::size_t name = 0; name + 1 < parts.size() && files.size() < kMostFiles; name += 2) {
    if (!parts[name].empty() && parts[name].find_first_of(std::string_view("/\0", 2)) == std::string_view::npos) {
      files["/" + std::string(parts[name])] = parts[name + 1];
    }
  }
  return files;
}

std::string parts_of_files(const test::DiskImage& files, std::string_view folder) {
  std::string parts;
  for (const auto& [path, bytes] : files) {
    if (path.starts_with(folder) && !path.ends_with("expected.json")) {
      parts.append(path.substr(folder.size())).append(kPartSeparator).append(bytes).append(kPartSeparator);
    }
  }
  return parts;
}

bool succeeds(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void require(bool holds, std::string_view promise) {
  if (!holds) {
    throw std::logic_error("broken promise: " + std::string(promise));
  }
}

bool read_every_way(const test::DiskImage& files, const std::string& path) {
  test::SimulatedDisk disk(files);
  const Reader reader = Reader::open(path, {.io = disk.io()});
  bool all_are_read = true;
  for (const TensorInfo& info : reader.tensors()) {
    require(reader.find(info.name) == &info, "a listed tensor can be found");
    all_are_read &= read_tensor_every_way(reader, info);
  }
  return all_are_read;
}

}  // namespace tensorkeep::fuzz
