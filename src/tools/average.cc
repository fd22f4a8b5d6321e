#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

#include "checkpoint/folder_survey.h"
#include "core/cast.h"
#include "core/copy.h"
#include "core/dtypes.h"
#include "core/text.h"
#include "storage/files.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/state_file.h"
#include "tools/convert_plan.h"
#include "tools/destination.h"
#include "tools/lanes.h"
#include "tools/name_filter.h"
#include "tools/tensor_aliases.h"
#include "tools/tile_scan.h"

namespace tensorkeep {
namespace {

/// How many real numbers are summed at once. Each thread holds a float64 for each.
constexpr std::uint64_t kAveragedAtOnce = std::uint64_t{512} << 10U;

template <typename Number>
void add_to_sums(double* sums, const Number* values, std::size_t count, bool is_first) {
  lanes::run([=] {
    std::size_t index = 0;
    for (; index + lanes::kWidth <= count; index += lanes::kWidth) {
      lanes::Doubles total;
      lanes::load(total, values + index);
      if (!is_first) {
        lanes::Doubles before;
        lanes::load(before, sums + index);
        total += before;
      }
      lanes::store(sums + index, total);
    }
    for (; index < count; ++index) {
      sums[index] = is_first ? values[index] : sums[index] + values[index];
    }
  });
}

void divide_sums(double* sums, std::size_t count, double divisor) {
  lanes::run([=] {
    std::size_t index = 0;
    for (; index + lanes::kWidth <= count; index += lanes::kWidth) {
      lanes::Doubles total;
      lanes::load(total, sums + index);
      lanes::store(sums + index, total / divisor);
    }
    for (; index < count; ++index) {
      sums[index] /= divisor;
    }
  });
}

/// A complex number is averaged as two real ones.
DType real_dtype_of(DType dtype) {
  return dtype == DType::kComplex64 ? DType::kFloat32 : dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

/// Produces parts of the means of tensors, on any number of threads.
class MeanProducer {
 public:
  explicit MeanProducer(std::span<const Reader> sources) : sources_(sources) {}

  /// Fills the dense `out`.
  void produce(const TensorInfo& tensor, const Slice& part, const MutableTensorView& out) {
    const DType real = real_dtype_of(tensor.dtype);
    const std::size_t size = element_size(real);
    const std::size_t count = element_count(out.shape) * (element_size(tensor.dtype) / size);
    std::list<Scratch> borrowed = borrow_scratch();
    auto* sums = reinterpret_cast<double*>(borrowed.front().take(count * sizeof(double)).data());
    for (const Reader& source : sources_) {
      // Each input passes through the memory that the result will have.
      source.read_into(tensor.name, out, part);
      const bool is_last = &source == &sources_.back();
      for (std::size_t done = 0; done < count; done += lanes::kBlock) {
        const std::size_t block = std::min(lanes::kBlock, count - done);
        char* values = static_cast<char*>(out.data) + done * size;
        add_block(sums + done, real, values, block, &source == sources_.data());
        if (is_last) {
          divide_sums(sums + done, block, static_cast<double>(sources_.size()));
          cast_elements(DType::kFloat64, sums + done, real, values, block);
        }
      }
    }
    const std::lock_guard lock(mutex_);
    spare_.splice(spare_.begin(), borrowed);
  }

 private:
  static void add_block(double* sums, DType dtype, const void* values, std::size_t count, bool is_first) {
    if (dtype == DType::kFloat64) {
      add_to_sums(sums, static_cast<const double*>(values), count, is_first);
    } else if (dtype == DType::kFloat32) {
      add_to_sums(sums, static_cast<const float*>(values), count, is_first);
    } else {
      std::array<float, lanes::kBlock> widened;
      cast_elements(dtype, values, DType::kFloat32, widened.data(), count);
      add_to_sums(sums, widened.data(), count, is_first);
    }
  }

  /// One buffer. They are reused because new pages would cost as much as the sums.
  std::list<Scratch> borrow_scratch() {
    std::list<Scratch> borrowed;
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) {
      spare_.emplace_back();
    }
    borrowed.splice(borrowed.begin(), spare_, spare_.begin());
    return borrowed;
  }

  std::span<const Reader> sources_;
  std::mutex mutex_;
  std::list<Scratch> spare_;
};

bool is_averaged(DType dtype) { return traits_of(real_dtype_of(dtype)).kind == NumberKind::kFloat; }

class MeanValue final : public LazyTensor {
 public:
  MeanValue(MeanProducer& producer, const TensorInfo& tensor)
      : LazyTensor(tensor.dtype, tensor.shape, element_size(tensor.dtype),
                   kAveragedAtOnce * element_size(real_dtype_of(tensor.dtype)) / element_size(tensor.dtype), false),
        producer_(producer),
        tensor_(tensor) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    if (is_dense(out)) {
      producer_.produce(tensor_, box, out);
      return;
    }
    Tensor dense = allocate_tensor(dtype(), out.shape);
    producer_.produce(tensor_, box, dense.mutable_view());
    copy_elements(dense.view(), out);
  }

 private:
  MeanProducer& producer_;
  const TensorInfo& tensor_;
};

/// The checkpoints of a training folder, oldest first.
std::vector<std::string> checkpoint_history(const std::string& folder, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(folder, io);
  if (storage->traits().is_file_system && !is_folder(*storage, folder)) {
    throw NotFoundError(fmt::format("{}: there is no such training folder", folder));
  }
  if (std::optional<train::CheckpointState> state = train::get_checkpoint_state(folder, {.io = io})) {
    std::vector<std::string> listed = std::move(state->all_model_checkpoint_paths);
    std::erase(listed, state->model_checkpoint_path);
    listed.push_back(state->model_checkpoint_path);
    return listed;
  }
  std::vector<std::string> found = checkpoints_among(*storage, paths_in_folder(*storage, folder));
  if (!is_one_series(found)) {
    throw NotFoundError(
        fmt::format("{}: no state file says in which order these were saved; name the ones to average:{}", folder,
                    candidate_lines(found)));
  }
  return found;
}

std::vector<std::string> paths_to_average(const std::vector<std::string>& sources, const AverageOptions& options) {
  if (sources.empty() || options.last < 0 || (options.last != 0 && sources.size() != 1)) {
    throw InvalidArgumentError(
        "give the checkpoints to average, or one training folder and how many of its last to take");
  }
  if (options.last == 0) {
    return sources;
  }
  const std::vector<std::string> history = checkpoint_history(sources[0], options.io);
  if (history.size() < static_cast<std::size_t>(options.last)) {
    throw NotFoundError(fmt::format("{}: the last {} are wanted, but it has only {}{}", sources[0], options.last,
                                    counted(history.size(), "checkpoint"), candidate_lines(history)));
  }
  return {history.end() - options.last, history.end()};
}

void require_same_tensors(const Reader& source, const Reader& last, const NameFilter& filter) {
  const auto describe = [](const TensorInfo* tensor) {
    return tensor == nullptr ? "absent" : fmt::format("{} {}", dtype_name(tensor->dtype), shape_text(tensor->shape));
  };
  std::vector<std::string> lines;
  for (const Reader* side : {&source, &last}) {
    const TensorAliases aliases(*side);
    for (const TensorInfo& tensor : side->tensors()) {
      const TensorInfo* here = source.find(tensor.name);
      const TensorInfo* there = last.find(tensor.name);
      const bool is_new = side == &source || here == nullptr;
      const bool agree =
          here != nullptr && there != nullptr && here->dtype == there->dtype && here->shape == there->shape;
      if (is_new && !agree && aliases.is_kept(filter, tensor)) {
        lines.push_back(fmt::format("{} is {} in the first, {} in the second", quote(tensor.name), describe(here),
                                    describe(there)));
      }
    }
  }
  if (!lines.empty()) {
    throw MismatchError(fmt::format("{} and {} cannot be averaged, since they disagree on {}:{}", source.path(),
                                    last.path(), counted(lines.size(), "tensor"), candidate_lines(lines)));
  }
}

}  // namespace

Average average(const std::vector<std::string>& sources, std::string_view destination, const AverageOptions& options) {
  const NameFilter filter(options.include, options.exclude);
  const std::string target(destination);
  const Format format = destination_format(target);
  Average result;
  std::vector<Reader> readers;
  for (const std::string& path : paths_to_average(sources, options)) {
    result.sources.push_back(readers.emplace_back(open_for_tool(path, options.io)).path());
  }
  const Reader& last = readers.back();
  for (const Reader& reader : std::span(readers).first(readers.size() - 1)) {
    require_same_tensors(reader, last, filter);
  }
  check_destination(target, format, readers, options.force, options.io);

  // Choosing tensors, keeping an object graph true and exporting readable names are all as in a conversion.
  MeanProducer means(readers);
  ConvertOptions writing{.io = options.io};
  writing.include = options.include;
  writing.exclude = options.exclude;
  writing.durable = options.durable;
  ConvertPlan plan(last, format);
  plan.value_of = [&](const TensorInfo& tensor) -> Lazy {
    require_stored(last, tensor);
    return is_averaged(tensor.dtype) ? std::make_shared<MeanValue>(means, tensor) : lazy_stored(last, tensor);
  };
  Conversion conversion = carry_out(ConvertRequest(writing), plan, target);
  for (const Conversion::Written& written : conversion.written) {
    ++(is_averaged(written.dtype) ? result.averaged : result.copied);
  }
  result.path = std::move(conversion.path);
  return result;
}

}  // namespace tensorkeep
