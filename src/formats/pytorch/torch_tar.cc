#include "formats/pytorch/torch_tar.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/limits.h"
#include "core/text.h"
#include "formats/common/format_limits.h"
#include "formats/pytorch/torch_tensors.h"
#include "storage/paths.h"
#include "tensor/dtypes.h"

namespace tensorkeep::pytorch {
namespace {

void require_sound_table(bool holds) {
  if (!holds) {
    throw CorruptError("its tables of tensors and storages do not fit together, so the file is damaged");
  }
}

/// Both tables begin with the number of their rows, and each row with a pickled tuple of three.
template <typename Visit>
void for_each_row(ByteCursor& cursor, const Visit& visit) {
  const pickle::Pickle count(cursor);
  limits::EntryBudget budget;
  for (std::int64_t left = count.integer(count.root()); left > 0; --left) {
    budget.add(0);
    const pickle::Pickle row(cursor);
    visit(row, row.sequence(row.root(), 3));
  }
}

class TarTensors final : public pickle::TensorReader {
 public:
  /// `pickle` must outlive this object.
  TarTensors(const pickle::Pickle& pickle, const MemberStorage& members, std::uint32_t storages, std::uint32_t tensors)
      : pickle_(pickle), member_(storages) {
    parse_member(members, storages, [&](const ReadableFile& file) { read_storages(file); });
    parse_member(members, tensors, [&](const ReadableFile& file) { read_tensors(file); });
  }

  bool is_tensor(pickle::Id id) const override {
    const pickle::Value& value = pickle_[unwrap(id)];
    return value.kind == pickle::Value::Kind::kPersistent && !pickle_[value.arguments].text.empty();
  }

  bool is_familiar(std::string_view name) const override { return is_variable_class(name); }

  std::vector<pickle::Id> parts(pickle::Id id) const override { return {unwrap(id)}; }

  std::vector<StoredArray> read(pickle::Id id, const std::string& name) const override {
    const auto found = arrays_.find(pickle_[pickle_[unwrap(id)].arguments].text);
    require_sound_table(found != arrays_.end());
    StoredArray array = found->second;
    array.info.name = name;
    return {std::move(array)};
  }

 private:
  pickle::Id unwrap(pickle::Id id) const {
    return is_variable_class(pickle_.callee_name(id)) ? wrapped_tensor(pickle_, id) : id;
  }

  /// A row has a key, a device and a class, then the number of elements and those. A list of views comes last.
  void read_storages(const ReadableFile& file) {
    HeaderReader reader(file);
    ByteCursor cursor(reader, 0);
    for_each_row(cursor, [&](const pickle::Pickle& row, const std::vector<pickle::Id>& fields) {
      const std::string& class_name = row[fields[2]].text;
      const DType dtype = dtype_of_storage(class_name.substr(class_name.rfind('.') + 1));
      require_sound_table(is_known(dtype));
      const Shape shape = {static_cast<std::int64_t>(cursor.take_number(8))};
      require_sound_table(shape[0] >= 0);
      const ByteCursor values = cursor.take_part(byte_size(dtype, shape));
      arrays_[key_of(row, fields[0])] = {{"", dtype, shape}, {member_, values.position(), values.left()}};
    });
    const pickle::Pickle views(cursor);
    for (const pickle::Id view : views.sequence(views.root())) {
      const std::vector<pickle::Id>& fields = views.sequence(view, 4);
      arrays_[key_of(views, fields[0])] =
          view_into(key_of(views, fields[1]), views.integer(fields[2]), {views.integer(fields[3])}, {1});
    }
  }

  /// A row has a key, that of a storage and a class, then the rank, the shape, the strides and the first element.
  void read_tensors(const ReadableFile& file) {
    HeaderReader reader(file);
    ByteCursor cursor(reader, 0);
    for_each_row(cursor, [&](const pickle::Pickle& row, const std::vector<pickle::Id>& fields) {
      // Only the lower half of the rank's eight bytes was set.
      const std::uint64_t rank = cursor.take_number(8) & UINT32_MAX;
      require_sound_table(rank <= limits::kRank);
      Shape shape(rank);
      Strides strides(rank);
      for (std::vector<std::int64_t>* numbers : {&shape, &strides}) {
        std::ranges::generate(*numbers, [&] { return static_cast<std::int64_t>(cursor.take_number(8)); });
      }
      const auto start = static_cast<std::int64_t>(cursor.take_number(8));
      // A tensor without elements had no axes either.
      arrays_[key_of(row, fields[0])] = view_into(key_of(row, fields[1]), start, rank == 0 ? Shape{0} : shape, strides);
    });
  }

  static std::string key_of(const pickle::Pickle& row, pickle::Id id) { return std::to_string(row.integer(id)); }

  StoredArray view_into(const std::string& key, std::int64_t start, Shape shape, Strides strides) const {
    const auto found = arrays_.find(key);
    require_sound_table(found != arrays_.end() && std::ranges::min(shape) >= 0);
    const format::Piece& storage = found->second.piece;
    StoredArray array{{"", found->second.info.dtype, std::move(shape)}, {member_}};
    const auto size = static_cast<std::int64_t>(element_size(array.info.dtype));
    require_sound_table(start >= 0 && static_cast<std::uint64_t>(start) <= storage.size / size);
    for (std::int64_t& stride : strides) {
      require_sound_table(!__builtin_mul_overflow(stride, size, &stride));
    }
    place_strided(array, storage.offset + start * size, strides);
    require_sound_table(array.piece.size <= storage.size - start * size);
    return array;
  }

  const pickle::Pickle& pickle_;
  std::uint32_t member_;
  /// Tensors and storages, by their keys in digits, as the pickle gives them.
  std::map<std::string, StoredArray> arrays_;
};

}  // namespace

bool begins_as_torch_tar(std::string_view head) {
  // Extended attributes take two blocks before the first member's own header.
  constexpr std::size_t kTwoBlocks = 1024;
  const auto names_it = [&](std::size_t at) {
    return head.size() > at && head.substr(at).starts_with(std::string_view("sys_info\0", 9));
  };
  return begins_as_tar(head) && (names_it(0) || names_it(kTwoBlocks));
}

ParsedFile parse_tar(MemberStorage& members, const std::string& path) {
  members.add_tar(path);
  const auto find = [&](std::string_view name) {
    const std::optional<std::uint32_t> member = members.find(join_path(path, name));
    if (!member) {
      throw CorruptError(fmt::format("it begins as PyTorch's first format, but has no member {}", quote(name)));
    }
    return *member;
  };
  const std::uint32_t main = find("pickle");
  const pickle::Pickle pickle = parse_member(members, main, [](const ReadableFile& file) {
    HeaderReader reader(file);
    ByteCursor cursor(reader, 0);
    return pickle::Pickle(cursor);
  });
  const TarTensors tensors(pickle, members, find("storages"), find("tensors"));
  return pickle::find_arrays(pickle, main, "", &tensors);
}

}  // namespace tensorkeep::pytorch
