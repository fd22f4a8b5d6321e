#include "formats/pickle/numpy_arrays.h"

#include <algorithm>

#include "formats/common/numpy_layout.h"
#include "storage/files.h"
#include "tensor/copy.h"

namespace tensorkeep::pickle {
namespace {

/// An array is made empty and then given the state (version, shape, type, is_fortran, elements).
bool is_rebuilt_array(std::string_view callee) {
  return callee == "numpy.core.multiarray._reconstruct" || callee == "numpy._core.multiarray._reconstruct";
}

/// Protocol 5 makes it from (bytes, type, shape, order).
bool is_buffer_array(std::string_view callee) {
  return callee == "numpy.core.numeric._frombuffer" || callee == "numpy._core.numeric._frombuffer";
}

/// Protocol 2 has no bytes, so Python writes each as the character with its number, in UTF-8. This shows the bytes.
class Latin1File final : public ReadableFile {
 public:
  /// The text is the `stored` bytes at `offset` of `file`, and stands for `size` bytes.
  Latin1File(const ReadableFile& file, std::uint64_t offset, std::uint64_t stored, std::uint64_t size) {
    const std::string text = read_range(file, offset, stored);
    bytes_.reserve(size);
    for (std::size_t at = 0; at < text.size(); ++at) {
      const auto lead = static_cast<unsigned char>(text[at]);
      if (lead >= 0x80 && ((lead & 0xFEU) != 0xC2 || ++at == text.size())) {
        throw CorruptError("its pickled bytes are malformed, so the file is damaged");
      }
      bytes_ += static_cast<char>(lead < 0x80 ? lead : lead << 6U | (static_cast<unsigned char>(text[at]) & 0x3FU));
    }
    if (bytes_.size() != size) {
      throw CorruptError("its pickled bytes do not fit its shape, so the file is damaged");
    }
    status_.size = size;
  }

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    return bytes_.copy(out.data(), out.size(), std::min<std::uint64_t>(offset, bytes_.size()));
  }

 private:
  std::string bytes_;
  FileStatus status_;
};

}  // namespace

bool NumpyArrays::is_tensor(Id id) const {
  const std::string_view callee = pickle_.callee_name(id);
  return is_buffer_array(callee) || (is_rebuilt_array(callee) && !objects_in(id));
}

bool NumpyArrays::is_familiar(std::string_view name) const {
  return is_rebuilt_array(name) || is_buffer_array(name) || name == "numpy.dtype" ||
         name == "numpy.core.multiarray.scalar" || name == "numpy._core.multiarray.scalar";
}

std::optional<Id> NumpyArrays::objects_in(Id id) const {
  const std::vector<Id>& state = pickle_[pickle_[id].state].items;
  if (!is_rebuilt_array(pickle_.callee_name(id)) || state.size() < 5 ||
      pickle_[state[4]].kind != Value::Kind::kSequence) {
    return std::nullopt;
  }
  const std::vector<Id>& objects = pickle_[state[4]].items;
  return pickle_[state[1]].items.empty() && objects.size() == 1 ? objects[0] : state[4];
}

std::vector<StoredArray> NumpyArrays::read(Id id, const std::string& name) const {
  StoredArray array{{name, DType{}}, {member_}};
  array.defect = format::defect_of([&] { describe(id, array); });
  return {std::move(array)};
}

void NumpyArrays::describe(Id id, StoredArray& array) const {
  const bool is_buffer = is_buffer_array(pickle_.callee_name(id));
  const std::vector<Id>& parts =
      is_buffer ? pickle_.sequence(pickle_[id].arguments, 4) : pickle_.sequence(pickle_[id].state, 5);
  array.info.shape = pickle_.integers(parts[is_buffer ? 2 : 1]);
  const std::string order = is_buffer ? pickle_.text(parts[3]) : pickle_.integer(parts[3]) != 0 ? "F" : "C";
  if (order != "C" && order != "F") {
    throw UnsupportedError("it is a NumPy array whose axes were pickled in another order");
  }

  // A type is made from a spelling such as "f4". Its state has the byte order.
  const Value& pickled_type = pickle_[parts[is_buffer ? 1 : 2]];
  const std::string& spelling = pickle_.text(pickle_.sequence(pickled_type.arguments, 1)[0]);
  const NumpyType type = parse_numpy_type(pickle_.text(pickle_.sequence(pickled_type.state, 2)[1]) + spelling);

  const Id stored = parts[is_buffer ? 0 : 4];
  const bool is_latin1 = pickle_.callee_name(stored) == "_codecs.encode";
  const Value& bytes = pickle_[is_latin1 ? pickle_.sequence(pickle_[stored].arguments, 1)[0] : stored];
  place_numpy_array(array, type, order == "F", is_latin1 ? 0 : bytes.number);
  const std::uint64_t size = array.piece.size;
  if (size == 0) {
    return;
  }
  if (is_latin1 ? bytes.size < size || bytes.size / 2 > size : bytes.size != size) {
    throw CorruptError("its pickled bytes do not fit its shape, so the file is damaged");
  }
  if (is_latin1) {
    const BoxDecoder decode =
        array.decode ? array.decode : strided_decoder(0, dense_strides(type.dtype, array.info.shape), type.big_endian);
    array.piece = {member_, static_cast<std::uint64_t>(bytes.number), bytes.size};
    array.decode = [decode, piece = array.piece, size](const ReadableFile& file, const Box& box,
                                                       const MutableTensorView& out) {
      decode(Latin1File(file, piece.offset, piece.size, size), box, out);
    };
  }
}

}  // namespace tensorkeep::pickle
