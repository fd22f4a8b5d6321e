#include <fmt/core.h>

#include <vector>

#include "c_api/boundary.h"
#include "core/errors.h"
#include "core/text.h"
#include "platform/signals.h"
#include "tensor/box.h"
#include "tensorkeep/writer.h"
#include "tools/common/destination.h"

struct tk_writer {
  std::string path;
  tensorkeep::Writer writer;
  /// The copies that `writer` borrows.
  std::vector<tensorkeep::Tensor> strings{};
};

namespace tensorkeep::c_api {
namespace {

/// Adds the view that `make` returns. Any failure is repeated by the commit, so that a caller who overlooks an error
/// does not publish a checkpoint that lacks a tensor.
template <typename Make>
tk_error* add_tensor(tk_writer* writer, const char* name, const Make& make) {
  return guarded([&] {
    require_given(writer, "writer");
    try {
      require_given(name, "name");
      writer->writer.add(name,
                         with_context([&] { return fmt::format("{}: tensor {}", writer->path, quote(name)); }, make));
    } catch (...) {
      writer->writer.fail(std::current_exception());
      throw;
    }
  });
}

TensorView view_of_numbers(DType dtype, Shape shape, const void* data, std::size_t size) {
  if (holds_strings(dtype) || element_size(dtype) == 0) {
    throw InvalidArgumentError(fmt::format("the dtype {} is not one of numbers{}", static_cast<int>(dtype),
                                           dtype == DType::kString ? "; use tk_writer_add_strings" : ""));
  }
  if (const std::uint64_t needed = byte_size(dtype, shape); needed != size) {
    throw InvalidArgumentError(
        fmt::format("{} {} takes {} bytes, but {} are given", dtype_name(dtype), shape_text(shape), needed, size));
  }
  return {dtype, std::move(shape), given_array(static_cast<const char*>(data), size, "data").data()};
}

Tensor unpack_strings(Shape shape, const std::uint64_t* sizes, std::span<const char> data) {
  const std::span<const std::uint64_t> lengths = given_array(sizes, element_count(shape), "sizes");
  Tensor tensor(DType::kString, std::move(shape));
  const std::span<std::string> strings = tensor.mutable_values<std::string>();
  std::size_t index = 0;
  for (; index < lengths.size() && lengths[index] <= data.size(); ++index) {
    strings[index].assign(data.begin(), data.begin() + lengths[index]);
    data = data.subspan(lengths[index]);
  }
  if (index < lengths.size() || !data.empty()) {
    throw InvalidArgumentError("the sizes of its strings do not add up to that of the data");
  }
  return tensor;
}

}  // namespace
}  // namespace tensorkeep::c_api

using namespace tensorkeep;
using namespace tensorkeep::c_api;

extern "C" {

tk_error* tk_writer_create(const char* path, tk_writer** writer) {
  return guarded([&] {
    tk_writer*& result = cleared_result(writer, "writer");
    const Format format = destination_format(given(path, "path"));
    result = new tk_writer{path, Writer(path, {.io = host_io(), .format = format})};
  });
}

tk_error* tk_writer_add(tk_writer* writer, const char* name, int32_t dtype, size_t rank, const int64_t* shape,
                        const void* data, size_t size) {
  return add_tensor(writer, name, [&] {
    return view_of_numbers(static_cast<DType>(dtype), given_shape(shape, rank, "shape"), data, size);
  });
}

tk_error* tk_writer_add_strings(tk_writer* writer, const char* name, size_t rank, const int64_t* shape,
                                const uint64_t* sizes, const char* data, size_t size) {
  return add_tensor(writer, name, [&] {
    Tensor strings = unpack_strings(given_shape(shape, rank, "shape"), sizes, given_array(data, size, "data"));
    return writer->strings.emplace_back(std::move(strings)).view();
  });
}

tk_error* tk_writer_commit(tk_writer* writer) {
  return guarded([&] { without_write_signals([&] { given(writer, "writer")->writer.commit(); }); });
}

void tk_writer_free(tk_writer* writer) { delete writer; }

}  // extern "C"
