#include "formats/pytorch/torch_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/text.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"

namespace tensorkeep::pytorch {
namespace {

using pickle::Id;
using Kind = pickle::Value::Kind;

constexpr std::string_view kDense = "torch._utils._rebuild_tensor";
constexpr std::string_view kDenseWithType = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kQuantized = "torch._utils._rebuild_qtensor";
constexpr std::string_view kSparse = "torch._utils._rebuild_sparse_tensor";
constexpr std::string_view kMeta = "torch._utils._rebuild_meta_tensor_no_storage";

/// These take the tensor as their first argument.
bool wraps_a_tensor(std::string_view function) {
  return function.starts_with("torch._utils._rebuild_parameter") || is_variable_class(function) ||
         function == "torch._utils._rebuild_device_tensor_from_cpu_tensor";
}

/// PyTorch 0.1 makes an empty "torch.FloatTensor" or the like, whose state is what later became the arguments of
/// kDense.
bool is_tensor_class(std::string_view name) {
  return name.ends_with("Tensor") &&
         (name.starts_with("torch.cuda.") || (name.starts_with("torch.") && name.rfind('.') == 5));
}

/// These take a function, a class and the function's arguments.
bool wraps_a_call(std::string_view function) {
  return function.starts_with("torch._tensor._rebuild_from_type") || function == "torch.tensor._rebuild_from_type";
}

struct StorageClass {
  std::string_view name;
  DType dtype;
};

/// The last two pack several values into each byte, which no dtype stands for.
constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"FloatStorage", DType::kFloat32},
    {"DoubleStorage", DType::kFloat64},
    {"HalfStorage", DType::kFloat16},
    {"BFloat16Storage", DType::kBFloat16},
    {"LongStorage", DType::kInt64},
    {"IntStorage", DType::kInt32},
    {"ShortStorage", DType::kInt16},
    {"CharStorage", DType::kInt8},
    {"ByteStorage", DType::kUInt8},
    {"UntypedStorage", DType::kUInt8},
    {"BoolStorage", DType::kBool},
    {"ComplexFloatStorage", DType::kComplex64},
    {"ComplexDoubleStorage", DType::kComplex128},
    {"QInt8Storage", DType::kQInt8},
    {"QUInt8Storage", DType::kQUInt8},
    {"QInt32Storage", DType::kQInt32},
    {"QUInt4x2Storage", DType{}},
    {"QUInt2x4Storage", DType{}},
});

std::string last_name(const pickle::Value& global) { return global.text.substr(global.text.rfind('.') + 1); }

[[noreturn]] void throw_no_dtype(std::string_view name) {
  throw UnsupportedError(fmt::format("its elements are of PyTorch's type {}, which no dtype stands for", quote(name)));
}

DType dtype_of_global(const pickle::Value& global) {
  const std::optional<DType> dtype = dtype_from_name(last_name(global));
  if (!dtype || holds_strings(*dtype)) {
    throw_no_dtype(last_name(global));
  }
  return *dtype;
}

bool is_storage(const pickle::Pickle& pickle, Id id) {
  const std::vector<Id>& fields = pickle[pickle[id].arguments].items;
  return pickle[id].kind == Kind::kPersistent && !fields.empty() && pickle[fields[0]].text == "storage";
}

std::uint64_t count_in(const pickle::Pickle& pickle, Id id) {
  // Small enough that no count times an element's size overflows.
  constexpr std::int64_t kMostElements = std::int64_t{1} << 56U;
  if (pickle.integer(id) < 0 || pickle.integer(id) > kMostElements) {
    throw CorruptError("its pickle has an impossible size, so the file is damaged");
  }
  return pickle.integer(id);
}

/// A view may stand for the conjugates or the negatives of what is stored. Each flag flips the sign of a part.
BoxDecoder with_signs_flipped(BoxDecoder decode, bool is_negative, bool is_conjugate) {
  return [=, decode = std::move(decode)](const ReadableFile& file, const Box& box, const MutableTensorView& out) {
    Tensor values = allocate_tensor(out.dtype, out.shape);
    decode(file, box, values.mutable_view());
    const std::size_t parts = traits_of(out.dtype).kind == NumberKind::kComplex ? 2 : 1;
    const std::size_t width = element_size(out.dtype) / parts;
    for (std::size_t part = 0; part < parts * volume(box); ++part) {
      if (is_negative != (is_conjugate && part % parts == 1)) {
        static_cast<unsigned char*>(values.data())[(part + 1) * width - 1] ^= 0x80U;
      }
    }
    copy_elements(values.view(), out);
  };
}

}  // namespace

DType dtype_of_storage(std::string_view class_name) {
  const auto* found = std::ranges::find(kStorageClasses, class_name, &StorageClass::name);
  if (found == kStorageClasses.end()) {
    throw UnsupportedError(fmt::format("it has a storage of the unknown class {}", quote(class_name)));
  }
  return found->dtype;
}

bool is_variable_class(std::string_view name) {
  return name == "torch.nn.parameter.Parameter" || name == "torch.autograd.variable.Variable";
}

Id wrapped_tensor(const pickle::Pickle& pickle, Id wrapper) {
  const std::vector<Id>& arguments = pickle[pickle[wrapper].arguments].items;
  const std::vector<Id>& state = pickle[pickle[wrapper].state].items;
  return !arguments.empty() ? arguments[0] : !state.empty() ? state[0] : 0;
}

std::optional<StorageReference> storage_reference(const pickle::Pickle& pickle, Id id) {
  if (!is_storage(pickle, id)) {
    return std::nullopt;
  }
  // "storage", its class, its key, its device, its length, and in the older format what part of it is meant.
  const std::vector<Id>& fields = pickle.sequence(pickle[id].arguments, 5);
  const std::string class_name = last_name(pickle[fields[1]]);
  StorageReference reference{pickle.text(fields[2]), class_name,
                             std::max<std::size_t>(element_size(dtype_of_storage(class_name)), 1),
                             count_in(pickle, fields[4])};
  reference.view_count = reference.count;
  if (fields.size() > 5 && fields[5] != 0) {
    reference.view_start = count_in(pickle, pickle.sequence(fields[5], 3)[1]);
    reference.view_count = count_in(pickle, pickle.sequence(fields[5], 3)[2]);
  }
  return reference;
}

TorchTensors::Rebuilding TorchTensors::unwrap(Id id) const {
  constexpr int kMostWrappers = 4;
  for (int wrappers = 0; wrappers < kMostWrappers && wraps_a_tensor(pickle_.callee_name(id)); ++wrappers) {
    id = wrapped_tensor(pickle_, id);
  }
  Rebuilding call{pickle_.callee_name(id), pickle_[id].arguments};
  const std::vector<Id>& arguments = pickle_[call.arguments].items;
  if (wraps_a_call(call.function) && arguments.size() > 2) {
    call = {pickle_[arguments[0]].text, arguments[2]};
    // A subclass of a tensor that was on an accelerator.
    if (const std::vector<Id>& inner = pickle_[call.arguments].items; wraps_a_tensor(call.function) && !inner.empty()) {
      call = {pickle_.callee_name(inner[0]), pickle_[inner[0]].arguments};
    }
  } else if (is_tensor_class(call.function) && pickle_[pickle_[id].state].items.size() == 4) {
    call = {kDense, pickle_[id].state};
  }
  return call;
}

bool TorchTensors::is_tensor(Id id) const {
  const std::string_view function = unwrap(id).function;
  return is_storage(pickle_, id) || function.starts_with(kDense) || function == kQuantized || function == kSparse ||
         function == kMeta;
}

bool TorchTensors::is_familiar(std::string_view name) const {
  return wraps_a_tensor(name) || wraps_a_call(name) || is_tensor_class(name) || name.starts_with(kDense) ||
         name == kQuantized || name == kSparse || name == kMeta || name == "torch.Size" || name == "torch.device" ||
         name == "torch.serialization._get_layout" || name == "torch.torch_version.TorchVersion";
}

std::vector<Id> TorchTensors::parts(Id id) const {
  // Its arguments, and the members of those that are tuples: a sparse tensor's parts, or a quantized one's scales.
  const Rebuilding call = unwrap(id);
  std::vector<Id> found;
  const auto add_first = [&](Id sequence) {
    constexpr std::size_t kMostArguments = 8;
    const std::vector<Id>& items = pickle_[sequence].items;
    found.insert(found.end(), items.begin(), items.begin() + std::min(items.size(), kMostArguments));
  };
  add_first(call.arguments);
  for (std::size_t at = found.size(); at-- > 0 && (call.function == kSparse || call.function == kQuantized);) {
    add_first(found[at]);
  }
  if (wraps_a_tensor(pickle_.callee_name(id))) {
    add_first(pickle_[id].arguments);
    found.push_back(wrapped_tensor(pickle_, id));
  }
  std::erase_if(found, [&](Id part) { return !is_tensor(part); });
  return found;
}

std::vector<StoredArray> TorchTensors::read(Id id, const std::string& name) const {
  const Rebuilding call = unwrap(id);
  std::vector<StoredArray> arrays;
  const std::exception_ptr defect = format::defect_of([&] {
    if (call.function == kSparse) {
      add_sparse_parts(pickle_.sequence(call.arguments, 2)[1], name, arrays);
      return;
    }
    arrays.push_back(read_dense(id, name));
    if (call.function == kQuantized) {
      add_scales(pickle_.sequence(call.arguments, 5)[4], name, arrays);
    }
  });
  if (defect) {
    return {{.info = {name, DType{}}, .piece = {member_}, .defect = defect}};
  }
  return arrays;
}

StoredArray TorchTensors::read_dense(Id id, const std::string& name) const {
  StoredArray array{.info = {name, DType{}}, .piece = {member_}, .big_endian = big_endian_};
  array.defect = format::defect_of([&] { describe_dense(id, array); });
  return array;
}

void TorchTensors::describe_dense(Id id, StoredArray& array) const {
  if (const std::optional<StorageReference> storage = storage_reference(pickle_, id)) {
    array.info.shape = {static_cast<std::int64_t>(storage->view_count)};
    place_view(id, 0, {1}, array);
    return;
  }
  const Rebuilding call = unwrap(id);
  if (call.function == kMeta) {
    array.info.dtype = dtype_of_global(pickle_[pickle_.sequence(call.arguments, 2)[0]]);
    array.info.shape = pickle_.integers(pickle_.sequence(call.arguments, 2)[1]);
    throw UnsupportedError("it was on PyTorch's meta device, so no values were saved");
  }
  // The storage, the first element, the shape and the strides; two that do not matter; perhaps a dtype; and flags.
  const std::size_t flags_at = call.function == kDenseWithType ? 7 : 6;
  const std::vector<Id>& arguments = pickle_.sequence(call.arguments, call.function == kDenseWithType ? 7 : 4);
  array.info.shape = pickle_.integers(arguments[2]);
  if (call.function == kDenseWithType) {
    array.info.dtype = dtype_of_global(pickle_[arguments[6]]);
  }
  // Before PyTorch 0.4, a tensor without elements had no axes either.
  if (call.function == kDense && array.info.shape.empty()) {
    array.info.shape = {0};
  }
  place_view(arguments[0], static_cast<std::int64_t>(count_in(pickle_, arguments[1])), pickle_.integers(arguments[3]),
             array);

  const std::vector<Id>& flags =
      pickle_[call.function != kQuantized && arguments.size() > flags_at ? arguments[flags_at] : 0].items;
  const bool is_negative = flags.size() <= 4 && pickle_[pickle_.find(flags, "neg")].number != 0;
  const bool is_conjugate = flags.size() <= 4 && pickle_[pickle_.find(flags, "conj")].number != 0;
  const NumberKind kind = traits_of(array.info.dtype).kind;
  if (flags.size() > 4 ||
      ((is_negative || is_conjugate) && kind != NumberKind::kFloat && kind != NumberKind::kComplex)) {
    throw UnsupportedError("it is a view with flags that tensorkeep cannot apply");
  }
  if ((is_negative || is_conjugate) && array.piece.size > 0) {
    const Strides dense = dense_strides(array.info.dtype, array.info.shape);
    array.decode =
        with_signs_flipped(array.decode ? array.decode : strided_decoder(array.piece.offset, dense, big_endian_),
                           is_negative, is_conjugate);
  }
}

void TorchTensors::place_view(Id storage, std::int64_t start, Strides strides, StoredArray& array) const {
  const std::optional<StorageReference> reference = storage_reference(pickle_, storage);
  if (!reference) {
    throw UnsupportedError("its storage was not saved by torch.save");
  }
  DType& dtype = array.info.dtype;
  if (dtype = is_known(dtype) ? dtype : dtype_of_storage(reference->class_name); !is_known(dtype)) {
    throw_no_dtype(reference->class_name);
  }
  if (byte_size(dtype, array.info.shape) == 0) {
    return;
  }
  const auto size = static_cast<std::int64_t>(element_size(dtype));
  if (strides.size() != array.info.shape.size() || std::ranges::any_of(strides, [&](std::int64_t& stride) {
        return __builtin_mul_overflow(stride, size, &stride);
      })) {
    throw CorruptError("its strides are impossible");
  }
  const format::Piece stored = find_storage_(*reference);
  const std::uint64_t skipped = reference->view_start * reference->element_bytes + start * size;
  place_strided(array, stored.offset + skipped, strides);
  array.piece.file = stored.file;
  if (skipped > stored.size || array.piece.size > stored.size - skipped) {
    throw CorruptError(fmt::format("it reaches past the {} bytes of its storage, so the file is damaged", stored.size));
  }
}

void TorchTensors::add_sparse_parts(Id data, const std::string& name, std::vector<StoredArray>& arrays) const {
  const std::vector<Id>& fields = pickle_.sequence(data, 3);
  const std::vector<std::string_view> parts =
      is_tensor(fields[2]) ? std::vector<std::string_view>{"compressed_indices", "plain_indices", "values"}
                           : std::vector<std::string_view>{"indices", "values"};
  for (std::size_t at = 0; at < parts.size(); ++at) {
    arrays.push_back(read_dense(fields[at], fmt::format("{}/{}", name, parts[at])));
  }
  const Shape shape = pickle_.integers(pickle_.sequence(data, parts.size() + 1)[parts.size()]);
  arrays.push_back(array_of_values(name + "/dense_shape", member_, Tensor::copy_of(view_of(shape))));
}

void TorchTensors::add_scales(Id scheme, const std::string& name, std::vector<StoredArray>& arrays) const {
  constexpr std::array<std::string_view, 3> kParts = {"scale", "zero_point", "quantized_dimension"};
  const std::vector<Id>& fields = pickle_.sequence(scheme, 3);
  for (std::size_t at = 0; at < kParts.size() && at + 1 < fields.size(); ++at) {
    const std::string part = fmt::format("{}/{}", name, kParts.at(at));
    arrays.push_back(is_tensor(fields[at + 1]) ? read_dense(fields[at + 1], part) : read_number(fields[at + 1], part));
  }
}

StoredArray TorchTensors::read_number(Id id, const std::string& name) const {
  const pickle::Value& number = pickle_[id];
  if (number.kind != Kind::kFloat && number.kind != Kind::kInteger) {
    throw UnsupportedError("its scales are stored in a form that tensorkeep does not know");
  }
  Tensor value(number.kind == Kind::kFloat ? DType::kFloat64 : DType::kInt64, {});
  std::memcpy(value.data(), &number.number, sizeof number.number);
  return array_of_values(name, member_, std::move(value));
}

}  // namespace tensorkeep::pytorch
