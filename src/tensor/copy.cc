#include "tensor/copy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/text.h"
#include "tensor/dtypes.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// One loop of a copy, with its steps in bytes.
struct CopyAxis {
  std::int64_t count = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

using PlaneCopier = void (*)(const char* from, char* to, CopyAxis rows, CopyAxis columns);

template <typename View>
Strides strides_of(const View& view) {
  return view.strides.empty() ? dense_strides(view.dtype, view.shape) : view.strides;
}

template <typename View>
bool has_dense_strides(const View& view) {
  auto expected = static_cast<std::int64_t>(element_size(view.dtype));
  for (std::size_t axis = view.strides.size(); axis-- > 0;) {
    if (view.shape[axis] > 1 && view.strides[axis] != expected) {
      return false;
    }
    expected *= view.shape[axis];
  }
  return true;
}

template <typename Byte, typename View>
View narrowed(View view, const Box& box) {
  view.strides = strides_of(view);
  view.shape = shape_of(box);
  if (volume(box) > 0) {
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      view.data = static_cast<Byte*>(view.data) + box[axis].start * view.strides[axis];
    }
  }
  return view;
}

template <typename View>
void validate_view(const View& view) {
  if (!is_known(view.dtype)) {
    throw InvalidArgumentError(fmt::format("{} is not the number of a dtype", static_cast<int>(view.dtype)));
  }
  if (byte_size(view.dtype, view.shape) > 0 && view.data == nullptr) {
    throw InvalidArgumentError(fmt::format("a view of shape {} has no data", shape_text(view.shape)));
  }
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    throw InvalidArgumentError(
        fmt::format("a view of shape {} has {}", shape_text(view.shape), counted(view.strides.size(), "stride")));
  }
}

template <typename Word>
Word reversed(Word word) {
  if constexpr (sizeof(Word) == 2) {
    return __builtin_bswap16(word);
  } else if constexpr (sizeof(Word) == 4) {
    return __builtin_bswap32(word);
  } else {
    return __builtin_bswap64(word);
  }
}

template <std::size_t kSize>
void copy_number(const char* from, char* to) {
  std::memcpy(to, from, kSize);
}

template <typename Word, int kWords>
void copy_swapped_number(const char* from, char* to) {
  for (int index = 0; index < kWords; ++index) {
    Word word;
    std::memcpy(&word, from + index * sizeof word, sizeof word);
    word = reversed(word);
    std::memcpy(to + index * sizeof word, &word, sizeof word);
  }
}

void copy_string(const char* from, char* to) {
  *reinterpret_cast<std::string*>(to) = *reinterpret_cast<const std::string*>(from);
}

/// Works in square tiles, so that when the two sides run along different axes each cache line is fetched once.
template <void (*kCopy)(const char*, char*)>
void copy_plane(const char* from, char* to, CopyAxis rows, CopyAxis columns) {
  constexpr std::int64_t kTile = 32;
  const std::int64_t tile_columns = std::abs(rows.from) < std::abs(columns.from) ? kTile : columns.count;
  for (std::int64_t first_row = 0; first_row < rows.count; first_row += kTile) {
    const std::int64_t end_row = std::min(first_row + kTile, rows.count);
    for (std::int64_t first_column = 0; first_column < columns.count; first_column += tile_columns) {
      const std::int64_t end_column = std::min(first_column + tile_columns, columns.count);
      for (std::int64_t row = first_row; row < end_row; ++row) {
        for (std::int64_t column = first_column; column < end_column; ++column) {
          kCopy(from + row * rows.from + column * columns.from, to + row * rows.to + column * columns.to);
        }
      }
    }
  }
}

/// For four-byte numbers that lie side by side down the rows of the source and along the rows of the target. Squares of
/// four by four are turned in vector registers, of a width that every x86-64 and Arm processor has.
void transpose_words(const char* from, char* to, CopyAxis rows, CopyAxis columns) {
  using Quad = std::uint32_t __attribute__((vector_size(16)));
  constexpr std::int64_t kSide = 4;
  constexpr std::int64_t kTile = 64;
  const auto turn_square = [&](std::int64_t row, std::int64_t column) {
    const auto load = [&](std::int64_t step) {
      Quad quad;
      std::memcpy(&quad, from + row * rows.from + (column + step) * columns.from, sizeof quad);
      return quad;
    };
    const auto store = [&](std::int64_t step, Quad quad) {
      std::memcpy(to + (row + step) * rows.to + column * columns.to, &quad, sizeof quad);
    };
    const Quad low_01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
    const Quad high_01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
    const Quad low_23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
    const Quad high_23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
    store(0, __builtin_shufflevector(low_01, low_23, 0, 1, 4, 5));
    store(1, __builtin_shufflevector(low_01, low_23, 2, 3, 6, 7));
    store(2, __builtin_shufflevector(high_01, high_23, 0, 1, 4, 5));
    store(3, __builtin_shufflevector(high_01, high_23, 2, 3, 6, 7));
  };
  const std::int64_t square_rows = rows.count - rows.count % kSide;
  const std::int64_t square_columns = columns.count - columns.count % kSide;
  for (std::int64_t first_row = 0; first_row < square_rows; first_row += kTile) {
    for (std::int64_t first_column = 0; first_column < square_columns; first_column += kTile) {
      for (std::int64_t row = first_row; row < std::min(first_row + kTile, square_rows); row += kSide) {
        for (std::int64_t column = first_column; column < std::min(first_column + kTile, square_columns);
             column += kSide) {
          turn_square(row, column);
        }
      }
    }
  }
  copy_plane<copy_number<4>>(from + square_columns * columns.from, to + square_columns * columns.to,
                             {square_rows, rows.from, rows.to},
                             {columns.count - square_columns, columns.from, columns.to});
  copy_plane<copy_number<4>>(from + square_rows * rows.from, to + square_rows * rows.to,
                             {rows.count - square_rows, rows.from, rows.to}, columns);
}

void copy_dense_rows(const char* from, char* to, CopyAxis rows, CopyAxis columns) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    std::memcpy(to + row * rows.to, from + row * rows.from, columns.count * columns.to);
  }
}

PlaneCopier choose_copier(DType dtype, bool swap, CopyAxis rows, CopyAxis columns) {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  if (holds_strings(dtype)) {
    return copy_plane<copy_string>;
  }
  if (!swap && columns.from == size && columns.to == size) {
    return copy_dense_rows;
  }
  if (!swap && size == 4 && rows.from == size && columns.to == size) {
    return transpose_words;
  }
  if (swap && dtype == DType::kComplex64) {
    return copy_plane<copy_swapped_number<std::uint32_t, 2>>;
  }
  switch (size) {
    case 1:
      return copy_plane<copy_number<1>>;
    case 2:
      return swap ? copy_plane<copy_swapped_number<std::uint16_t, 1>> : copy_plane<copy_number<2>>;
    case 4:
      return swap ? copy_plane<copy_swapped_number<std::uint32_t, 1>> : copy_plane<copy_number<4>>;
    case 8:
      return swap ? copy_plane<copy_swapped_number<std::uint64_t, 1>> : copy_plane<copy_number<8>>;
    default:
      return swap ? copy_plane<copy_swapped_number<std::uint64_t, 2>> : copy_plane<copy_number<16>>;
  }
}

/// At least two loops, outermost first. The last runs along the target and the one before it along the source.
std::vector<CopyAxis> plan_loops(const TensorView& from, const MutableTensorView& to) {
  const Strides from_strides = strides_of(from);
  const Strides to_strides = strides_of(to);
  std::vector<CopyAxis> axes;
  for (std::size_t axis = 0; axis < from.shape.size(); ++axis) {
    if (from.shape[axis] > 1) {
      axes.push_back({from.shape[axis], from_strides[axis], to_strides[axis]});
    }
  }
  std::ranges::sort(axes, std::greater<>(), [](const CopyAxis& axis) { return std::abs(axis.to); });

  std::vector<CopyAxis> loops;
  for (const CopyAxis& axis : axes) {
    if (!loops.empty() && loops.back().from == axis.from * axis.count && loops.back().to == axis.to * axis.count) {
      loops.back() = {loops.back().count * axis.count, axis.from, axis.to};
    } else {
      loops.push_back(axis);
    }
  }
  if (loops.size() < 2) {
    const CopyAxis single{1, loops.empty() ? 0 : loops[0].from, 0};
    loops.insert(loops.begin(), 2 - loops.size(), single);
  }
  const auto along_source = std::min_element(loops.begin(), loops.end() - 1, [](const CopyAxis& a, const CopyAxis& b) {
    return std::abs(a.from) < std::abs(b.from);
  });
  std::rotate(along_source, along_source + 1, loops.end() - 1);
  return loops;
}

void run_loops(std::span<const CopyAxis> loops, const char* from, char* to, PlaneCopier copier) {
  if (loops.size() == 2) {
    copier(from, to, loops[0], loops[1]);
    return;
  }
  for (std::int64_t index = 0; index < loops[0].count; ++index) {
    run_loops(loops.subspan(1), from + index * loops[0].from, to + index * loops[0].to, copier);
  }
}

}  // namespace

Strides dense_strides(DType dtype, const Shape& shape) {
  Strides strides(shape.size());
  auto stride = static_cast<std::int64_t>(element_size(dtype));
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool is_dense(const TensorView& view) { return !view.byte_swapped && has_dense_strides(view); }
bool is_dense(const MutableTensorView& view) { return has_dense_strides(view); }

TensorView subview(const TensorView& view, const Box& box) { return narrowed<const char>(view, box); }
MutableTensorView subview(const MutableTensorView& view, const Box& box) { return narrowed<char>(view, box); }

void validate(const TensorView& view) { validate_view(view); }
void validate(const MutableTensorView& view) { validate_view(view); }

void copy_elements(const TensorView& from, const MutableTensorView& to) {
  const std::int64_t count = element_count(from.shape);
  if (count == 0) {
    return;
  }
  if (!holds_strings(from.dtype) && is_dense(from) && is_dense(to)) {
    std::memcpy(to.data, from.data, count * element_size(from.dtype));
    return;
  }
  const std::vector<CopyAxis> loops = plan_loops(from, to);
  run_loops(loops, static_cast<const char*>(from.data), static_cast<char*>(to.data),
            choose_copier(from.dtype, from.byte_swapped, loops[loops.size() - 2], loops.back()));
}

void swap_bytes(DType dtype, void* elements, std::size_t count) {
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  const CopyAxis run{static_cast<std::int64_t>(count), size, size};
  if (size > 1) {
    choose_copier(dtype, true, {}, run)(static_cast<char*>(elements), static_cast<char*>(elements), {1, size, 0}, run);
  }
}

}  // namespace tensorkeep
