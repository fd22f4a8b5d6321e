#include "formats/graph/tflite_sparse.h"

#include <cstring>

#include "core/limits.h"
#include "storage/files.h"
#include "tensorkeep/error.h"

/// The numbers are the leaves of a tree, which has a level for each axis. If the tensor is cut into blocks, those
/// levels count blocks, and further ones count within a block. A node has either every index of its level as children,
/// or those that a list gives, as in the CSR form of a matrix.
namespace tensorkeep::graph {
namespace {

enum SparsityField { kTraversalOrder = 0, kBlockMap = 1, kLevels = 2 };
enum LevelField { kIsListed = 0, kDenseSize = 1, kSegments = 2, kIndices = 4 };

void require_sound_sparsity(bool holds) {
  if (!holds) {
    throw CorruptError("its sparse encoding does not fit its shape or its values, so the file is damaged");
  }
}

struct IndexList {
  FlatFile::Vector place{};
  std::uint64_t width = 1;
  /// Empty until they are needed.
  std::string bytes{};

  std::uint64_t operator[](std::uint64_t at) const {
    require_sound_sparsity(at < place.count);
    std::uint64_t number = 0;
    std::memcpy(&number, &bytes[at * width], width);
    return number;
  }
};

/// It is a union of tables with numbers of 4, 2 or 1 bytes, and so takes the field after `field` too.
IndexList find_index_list(FlatFile& flat, FlatFile::Table level, int field) {
  const unsigned kind = flat.number<std::uint8_t>(level, field);
  require_sound_sparsity(kind >= 1 && kind <= 3);
  const std::uint64_t width = 8U >> kind;
  return {flat.vector(flat.table(level, field + 1), 0, width), width};
}

struct SparseLevel {
  /// How many indices it has, and how many elements of the dense tensor lie between two.
  std::uint64_t extent = 0;
  std::uint64_t stride = 0;
  bool is_listed = false;
  /// The children of node N are those from segments[N] up to segments[N + 1].
  IndexList segments{};
  IndexList indices{};
};

/// One pass over the tree, which delivers the elements from `first` up to `end`.
struct SparseWalk {
  std::vector<SparseLevel> levels;
  std::string values;
  std::uint64_t size;
  std::uint64_t first;
  std::uint64_t end;
  char* out;

  void visit(std::size_t depth, std::uint64_t node, std::uint64_t position) const {
    if (depth == levels.size()) {
      require_sound_sparsity(node < values.size() / size);
      if (position >= first && position < end) {
        std::memcpy(out + (position - first) * size, &values[node * size], size);
      }
      return;
    }
    const SparseLevel& level = levels[depth];
    const std::uint64_t start = level.is_listed ? level.segments[node] : node * level.extent;
    const std::uint64_t stop = level.is_listed ? level.segments[node + 1] : start + level.extent;
    require_sound_sparsity(start <= stop && stop - start <= level.extent);
    for (std::uint64_t child = start; child < stop; ++child) {
      const std::uint64_t index = level.is_listed ? level.indices[child] : child - start;
      require_sound_sparsity(index < level.extent);
      visit(depth + 1, child, position + index * level.stride);
    }
  }
};

std::vector<SparseLevel> read_sparse_levels(FlatFile& flat, FlatFile::Table sparsity, const Shape& shape) {
  const FlatFile::Vector order = flat.vector(sparsity, kTraversalOrder, 4);
  const FlatFile::Vector blocked_axes = flat.vector(sparsity, kBlockMap, 4);
  const FlatFile::Vector tables = flat.vector(sparsity, kLevels, 4);
  require_sound_sparsity(order.count == tables.count && order.count == shape.size() + blocked_axes.count &&
                         blocked_axes.count <= limits::kRank);
  const auto number_in = [&](const FlatFile::Vector& numbers, std::uint64_t at) -> std::uint64_t {
    require_sound_sparsity(at < numbers.count);
    return flatbuffers::ReadScalar<std::uint32_t>(flat.fetch(numbers.offset + 4 * at, 4));
  };
  // What the deeper levels have left of each axis.
  std::vector<SparseLevel> axes(shape.size());
  for (std::uint64_t axis = shape.size(), stride = 1; axis-- > 0; stride *= shape[axis]) {
    axes[axis] = {static_cast<std::uint64_t>(shape[axis]), stride};
  }
  std::vector<SparseLevel> levels(order.count);
  for (std::size_t depth = levels.size(); depth-- > 0;) {
    const FlatFile::Table table = flat.element(tables, depth);
    const bool is_in_block = depth >= shape.size();
    const std::uint64_t axis =
        is_in_block ? number_in(blocked_axes, number_in(order, depth) - shape.size()) : number_in(order, depth);
    require_sound_sparsity(axis < axes.size());
    SparseLevel& level = levels[depth] = axes[axis];
    level.extent = is_in_block ? flat.number<std::uint32_t>(table, kDenseSize) : level.extent;
    require_sound_sparsity(level.extent > 0 && axes[axis].extent % level.extent == 0);
    axes[axis] = {axes[axis].extent / level.extent, level.stride * level.extent};
    level.is_listed = flat.number<std::uint8_t>(table, kIsListed) != 0;
    if (level.is_listed) {
      level.segments = find_index_list(flat, table, kSegments);
      level.indices = find_index_list(flat, table, kIndices);
    }
  }
  return levels;
}

}  // namespace

RunDecoder sparse_numbers(FlatFile& flat, FlatFile::Table sparsity, const StoredArray& array) {
  return [levels = read_sparse_levels(flat, sparsity, array.info.shape), piece = array.piece,
          size = element_size(array.info.dtype)](const ReadableFile& file, std::uint64_t first, std::uint64_t count,
                                                 void* out) {
    SparseWalk walk{
        levels, read_range(file, piece.offset, piece.size), size, first, first + count, static_cast<char*>(out)};
    for (SparseLevel& level : walk.levels) {
      for (IndexList* list : {&level.segments, &level.indices}) {
        list->bytes = read_range(file, list->place.offset, list->place.count * list->width);
      }
    }
    std::memset(out, 0, count * size);
    walk.visit(0, 0, 0);
  };
}

}  // namespace tensorkeep::graph
