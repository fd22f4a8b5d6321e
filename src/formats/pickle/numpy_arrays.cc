#include "formats/pickle/numpy_arrays.h"

#include <algorithm>

#include "codec/checksums.h"
#include "core/once_map.h"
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
  /// Where in a file the text of every kStep-th byte starts, and last where the text ends.
  using Marks = std::vector<std::uint64_t>;

  /// One pass over `text`, which must stand for `size` bytes.
  static Marks find_marks(const ReadableFile& file, const format::Piece& text, std::uint64_t size) {
    Marks marks;
    std::uint64_t count = 0;
    for (std::uint64_t done = 0; done < text.size; done += format::kChunkBytes) {
      const std::string part = read_range(file, text.offset + done, std::min(format::kChunkBytes, text.size - done));
      for (std::size_t at = 0; at < part.size(); ++at) {
        count += (static_cast<unsigned char>(part[at]) & 0xC0U) != 0x80 ? 1 : 0;
        if (count > marks.size() * kStep) {
          marks.push_back(text.offset + done + at);
        }
      }
    }
    if (count != size) {
      throw CorruptError("its pickled bytes do not fit its shape, so the file is damaged");
    }
    marks.push_back(text.offset + text.size);
    return marks;
  }

  /// `file` and `marks` must outlive this object.
  Latin1File(const ReadableFile& file, const Marks& marks, std::uint64_t size)
      : file_(file), marks_(marks), status_{.size = size} {}

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    const std::uint64_t end = std::min(offset + out.size(), status_.size);
    if (offset >= end) {
      return 0;
    }
    const std::uint64_t start = marks_[offset / kStep];
    std::string text = read_range(file_, start, marks_[(end - 1) / kStep + 1] - start);
    decode_in_place(text);
    return text.copy(out.data(), end - offset, std::min<std::size_t>(offset % kStep, text.size()));
  }

 private:
  static constexpr std::uint64_t kStep = 4096;

  /// Weights are as good as random, so this does not branch on them.
  static void decode_in_place(std::string& text) {
    const std::size_t size = text.size();
    char* bytes = text.data();
    std::size_t count = 0;
    unsigned before = 0;
    unsigned faults = 0;
    for (std::size_t at = 0; at < size; ++at) {
      const unsigned byte = static_cast<unsigned char>(bytes[at]);
      const auto is_lead = static_cast<unsigned>((byte & 0xFEU) == 0xC2);
      const auto follows_lead = static_cast<unsigned>((before & 0xFEU) == 0xC2);
      faults |=
          (follows_lead ^ static_cast<unsigned>(byte >> 6U == 2)) | (is_lead ^ static_cast<unsigned>(byte >= 0xC0));
      bytes[count] = static_cast<char>(byte | (follows_lead & before) << 6U);
      count += 1 - is_lead;
      before = byte;
    }
    if (faults != 0 || before >= 0xC0) {
      throw CorruptError("its pickled bytes are malformed, so the file is damaged");
    }
    text.resize(count);
  }

  const ReadableFile& file_;
  const Marks& marks_;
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
    const auto marks = std::make_shared<OnceMap<int, Latin1File::Marks>>();
    array.decode = [decode, marks, text = array.piece, size](const ReadableFile& file, const Box& box,
                                                             const MutableTensorView& out) {
      decode(Latin1File(file, marks->get(0, [&] { return Latin1File::find_marks(file, text, size); }), size), box, out);
    };
  }
}

}  // namespace tensorkeep::pickle
