#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "c_api/boundary.h"
#include "core/errors.h"
#include "core/text.h"
#include "tensor/box.h"
#include "tensorkeep/reader.h"
#include "tools/common/tensor_names.h"
#include "tools/common/tool_input.h"

struct tk_tensor {
  const tk_reader* owner;
  const tensorkeep::TensorInfo* info;
};

struct tk_reader {
  explicit tk_reader(tensorkeep::Reader opened) : reader(std::move(opened)), names(reader) {
    tensors.reserve(reader.tensors().size());
    for (const tensorkeep::TensorInfo& info : reader.tensors()) {
      tensors.push_back({this, &info});
    }
  }

  tensorkeep::Reader reader;
  tensorkeep::TensorNames names;
  std::vector<tk_tensor> tensors;
};

namespace tensorkeep::c_api {
namespace {

std::string place_of(const tk_tensor& tensor) {
  return fmt::format("{}: tensor {}", tensor.owner->reader.path(), quote(tensor.info->name));
}

/// A Reader takes a view by its shape, so this checks that the caller's memory is as large as that.
MutableTensorView view_of_buffer(const TensorInfo& tensor, const Slice& part, DType dtype, void* buffer,
                                 std::size_t size) {
  if (holds_strings(tensor.dtype)) {
    throw MismatchError(fmt::format("it is {}, so read it with tk_tensor_read_strings", dtype_name(tensor.dtype)));
  }
  if (dtype != tensor.dtype) {
    throw MismatchError(fmt::format("it is {}, not {}", dtype_name(tensor.dtype), dtype_name(dtype)));
  }
  Shape shape = shape_of(resolve(part, tensor.shape));
  if (const std::uint64_t needed = byte_size(dtype, shape); needed != size) {
    throw MismatchError(
        fmt::format("{} {} takes {} bytes, but the buffer has {}", dtype_name(dtype), shape_text(shape), needed, size));
  }
  return {dtype, std::move(shape), given_array(static_cast<char*>(buffer), size, "buffer").data()};
}

void read_numbers(const tk_tensor& tensor, const Slice& part, std::int32_t dtype, void* buffer, std::size_t size) {
  const Reader& reader = tensor.owner->reader;
  const TensorInfo& info = *tensor.info;
  MutableTensorView view;
  try {
    view = view_of_buffer(info, part, static_cast<DType>(dtype), buffer, size);
  } catch (const Error& error) {
    // If the entry is wrong in itself, that is the cause, and the caller is not to blame.
    tensor.owner->names.naming_damage([&] { require_stored(reader, info); });
    rethrow_as(error, fmt::format("{}: {}", place_of(tensor), error.what()));
  }
  tensor.owner->names.naming_damage([&] { reader.read_into(info.name, view, part); });
}

void pack_strings(std::span<const std::string> strings, std::span<std::uint64_t> sizes, char* buffer,
                  std::size_t size) {
  if (sizes.size() != strings.size()) {
    throw MismatchError(fmt::format("it has {}, not {}", counted(strings.size(), "element"), sizes.size()));
  }
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < strings.size(); ++index) {
    total += sizes[index] = strings[index].size();
  }
  if (buffer == nullptr) {
    return;
  }
  if (total != size) {
    throw MismatchError(fmt::format("its strings take {} bytes, but the buffer has {}", total, size));
  }
  for (const std::string& text : strings) {
    buffer = std::ranges::copy(text, buffer).out;
  }
}

}  // namespace
}  // namespace tensorkeep::c_api

using namespace tensorkeep;
using namespace tensorkeep::c_api;

extern "C" {

const char* tk_dtype_name(int32_t dtype) { return dtype_name(static_cast<DType>(dtype)).data(); }

size_t tk_dtype_size(int32_t dtype) {
  return holds_strings(static_cast<DType>(dtype)) ? 0 : element_size(static_cast<DType>(dtype));
}

tk_error* tk_reader_open(const char* path, tk_reader** reader) {
  return guarded([&] {
    tk_reader*& result = cleared_result(reader, "reader");
    result = new tk_reader(Reader::open(given(path, "path"), {.io = host_io()}));
  });
}

void tk_reader_close(tk_reader* reader) { delete reader; }

size_t tk_reader_count(const tk_reader* reader) { return reader != nullptr ? reader->tensors.size() : 0; }

const tk_tensor* tk_reader_tensor(const tk_reader* reader, size_t index) {
  return index < tk_reader_count(reader) ? &reader->tensors[index] : nullptr;
}

tk_error* tk_reader_find(const tk_reader* reader, const char* name, const tk_tensor** tensor) {
  return guarded([&] {
    const tk_tensor*& result = cleared_result(tensor, "tensor");
    const TensorInfo& found = given(reader, "reader")->names.info(given(name, "name"));
    result = &reader->tensors[&found - reader->reader.tensors().data()];
  });
}

const char* tk_tensor_name(const tk_tensor* tensor, size_t* size) {
  if (size != nullptr) {
    *size = tensor != nullptr ? tensor->info->name.size() : 0;
  }
  return tensor != nullptr ? tensor->info->name.c_str() : nullptr;
}

tk_error* tk_tensor_readable_name(const tk_tensor* tensor, const char** name) {
  return guarded([&] {
    const char*& result = cleared_result(name, "name");
    result = given(tensor, "tensor")->owner->names.readable_name(tensor->info->name).c_str();
  });
}

int32_t tk_tensor_dtype(const tk_tensor* tensor) {
  return tensor != nullptr ? static_cast<int32_t>(tensor->info->dtype) : 0;
}

size_t tk_tensor_rank(const tk_tensor* tensor) { return tensor != nullptr ? tensor->info->shape.size() : 0; }

const int64_t* tk_tensor_shape(const tk_tensor* tensor) {
  return tensor != nullptr ? tensor->info->shape.data() : nullptr;
}

uint64_t tk_tensor_size(const tk_tensor* tensor) {
  return tk_dtype_size(tk_tensor_dtype(tensor)) > 0 ? tensor->info->bytes : 0;
}

tk_error* tk_tensor_read(const tk_tensor* tensor, int32_t dtype, void* buffer, size_t size) {
  return guarded([&] { read_numbers(*given(tensor, "tensor"), {}, dtype, buffer, size); });
}

tk_error* tk_tensor_read_part(const tk_tensor* tensor, size_t rank, const int64_t* start, const int64_t* length,
                              int32_t dtype, void* buffer, size_t size) {
  return guarded([&] {
    if (rank != given(tensor, "tensor")->info->shape.size()) {
      throw MismatchError(fmt::format("{}: its shape is {}, so its rank is not {}", place_of(*tensor),
                                      shape_text(tensor->info->shape), rank));
    }
    const Shape starts = given_shape(start, rank, "start");
    const Shape lengths = given_shape(length, rank, "length");
    Slice part;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      part.push_back({starts[axis], lengths[axis]});
    }
    read_numbers(*tensor, part, dtype, buffer, size);
  });
}

tk_error* tk_tensor_read_strings(const tk_tensor* tensor, size_t count, uint64_t* sizes, char* buffer, size_t size) {
  return guarded([&] {
    const TensorInfo& info = *given(tensor, "tensor")->info;
    if (!holds_strings(info.dtype)) {
      throw MismatchError(fmt::format("{}: it is {}, not string", place_of(*tensor), dtype_name(info.dtype)));
    }
    const Tensor value = tensor->owner->names.naming_damage([&] { return tensor->owner->reader.read(info.name); });
    with_context([&] { return place_of(*tensor); },
                 [&] { pack_strings(value.values<std::string>(), given_array(sizes, count, "sizes"), buffer, size); });
  });
}

}  // extern "C"
