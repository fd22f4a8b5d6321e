#include "tools/convert/mean.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/memory.h"
#include "tensor/allocation.h"
#include "tensor/cast.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"
#include "tools/common/lanes.h"

namespace tensorkeep {
namespace {

/// So many sources are read side by side and summed in one pass. Only if there are more
/// do the sums go to memory, to be carried from one such group to the next.
constexpr std::size_t kSourcesSideBySide = 3;

/// One pass over a block of real numbers: `sums = (before + terms[0] + terms[1] + …) / divisor`.
struct BlockSum {
  /// The sums of earlier groups, or null.
  const double* before = nullptr;
  std::array<const void*, kSourcesSideBySide> terms{};
  std::size_t term_count = 0;
  /// 1 while more groups are to come.
  double divisor = 1;
  double* sums = nullptr;
  std::size_t count = 0;
};

template <typename Number>
void sum_block_of(const BlockSum& given) {
  lanes::run([&given] {
    // A copy stays in registers, since no store can change it.
    const BlockSum block = given;
    const auto term = [&](std::size_t member) { return static_cast<const Number*>(block.terms[member]); };
    // Adding to −0 changes no number, whereas +0 would take the sign from a −0.
    constexpr double kNothing = -0.0;
    std::size_t index = 0;
    for (; index + lanes::kWidth <= block.count; index += lanes::kWidth) {
      lanes::Doubles total = kNothing - lanes::Doubles{};
      if (block.before != nullptr) {
        lanes::load(total, block.before + index);
      }
#pragma GCC unroll kSourcesSideBySide
      for (std::size_t member = 0; member < kSourcesSideBySide; ++member) {
        if (member < block.term_count) {
          lanes::Doubles values;
          lanes::load(values, term(member) + index);
          total += values;
        }
      }
      lanes::store(block.sums + index, total / block.divisor);
    }
    for (; index < block.count; ++index) {
      double total = block.before != nullptr ? block.before[index] : kNothing;
      for (std::size_t member = 0; member < block.term_count; ++member) {
        total += term(member)[index];
      }
      block.sums[index] = total / block.divisor;
    }
  });
}

/// The terms are of `dtype`.
void sum_block(DType dtype, BlockSum block) {
  if (dtype == DType::kFloat64) {
    sum_block_of<double>(block);
    return;
  }
  std::array<std::array<float, lanes::kBlock>, kSourcesSideBySide> widened;
  for (std::size_t member = 0; dtype != DType::kFloat32 && member < block.term_count; ++member) {
    cast_elements(dtype, block.terms[member], DType::kFloat32, widened[member].data(), block.count);
    block.terms[member] = widened[member].data();
  }
  sum_block_of<float>(block);
}

/// Lends a few buffers to any number of threads. They are reused because new pages would cost as much as the sums.
class MeanBuffers {
 public:
  /// About the most to take from one. It lets a piece that has a single checksum be averaged in one batch.
  static constexpr std::uint64_t kLargestBytes = std::uint64_t{24} << 20U;

  /// A buffer, which is the caller's while it holds the lock.
  std::pair<std::unique_lock<std::mutex>, Scratch&> borrow() {
    for (auto& [mutex, scratch] : buffers_) {
      if (std::unique_lock lock(mutex, std::try_to_lock); lock) {
        return {std::move(lock), scratch};
      }
    }
    auto& [mutex, scratch] = buffers_[waits_++ % buffers_.size()];
    return {std::unique_lock(mutex), scratch};
  }

 private:
  std::array<std::pair<std::mutex, Scratch>, 6> buffers_;
  std::atomic<std::size_t> waits_ = 0;
};

/// A complex number is averaged as two real ones.
class MeanValue final : public TensorExpression {
 public:
  MeanValue(std::span<const Reader> sources, std::vector<const TensorInfo*> terms, std::shared_ptr<MeanBuffers> buffers)
      : TensorExpression(terms[0]->dtype, terms[0]->shape, element_size(terms[0]->dtype),
                         batch_of(sources, *terms.back()), false),
        sources_(sources),
        terms_(std::move(terms)),
        buffers_(std::move(buffers)) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    if (is_dense(out)) {
      fill_dense(box, out);
      return;
    }
    Tensor dense = allocate_tensor(dtype(), out.shape);
    fill_dense(box, dense.mutable_view());
    copy_elements(dense.view(), out);
  }

 private:
  static std::size_t reals_per_element(DType dtype) { return element_size(dtype) / element_size(real_dtype_of(dtype)); }

  /// What one element needs beside its place in the result: any sums that are carried, and all but one of a group.
  static std::size_t buffer_bytes_per_element(std::size_t sources, DType dtype) {
    return (sources > kSourcesSideBySide ? reals_per_element(dtype) * sizeof(double) : 0) +
           (std::min(sources, kSourcesSideBySide) - 1) * element_size(dtype);
  }

  static std::uint64_t batch_of(std::span<const Reader> sources, const TensorInfo& tensor) {
    const std::size_t bytes = std::max<std::size_t>(buffer_bytes_per_element(sources.size(), tensor.dtype), 1);
    return std::min<std::uint64_t>(lazy_stored(sources.back(), tensor)->batch(), MeanBuffers::kLargestBytes / bytes);
  }

  void fill_dense(const Box& box, const MutableTensorView& out) const {
    const DType real = real_dtype_of(dtype());
    const std::size_t size = element_size(real);
    const std::size_t count = volume(box) * reals_per_element(dtype());
    const auto [lock, scratch] = buffers_->borrow();
    char* buffer = scratch.take(volume(box) * buffer_bytes_per_element(sources_.size(), dtype())).data();
    auto* carried = reinterpret_cast<double*>(buffer);
    char* others = buffer + (sources_.size() > kSourcesSideBySide ? count * sizeof(double) : 0);

    for (std::size_t first = 0; first < sources_.size(); first += kSourcesSideBySide) {
      const std::size_t group = std::min(kSourcesSideBySide, sources_.size() - first);
      std::array<char*, kSourcesSideBySide> values{};
      for (std::size_t member = 0; member < group; ++member) {
        values[member] = member == 0 ? static_cast<char*>(out.data) : others + (member - 1) * count * size;
        sources_[first + member].read_into(terms_[first + member]->name, {dtype(), out.shape, values[member]}, box);
      }
      const bool is_last = first + group == sources_.size();
      alignas(lanes::Doubles) std::array<double, lanes::kBlock> means;
      for (std::size_t done = 0; done < count; done += lanes::kBlock) {
        BlockSum block{.before = first == 0 ? nullptr : carried + done,
                       .term_count = group,
                       .divisor = is_last ? static_cast<double>(sources_.size()) : 1,
                       .sums = is_last ? means.data() : carried + done,
                       .count = std::min(lanes::kBlock, count - done)};
        for (std::size_t member = 0; member < group; ++member) {
          block.terms[member] = values[member] + done * size;
        }
        sum_block(real, block);
        if (is_last) {
          cast_elements(DType::kFloat64, means.data(), real, values[0] + done * size, block.count);
        }
      }
    }
  }

  std::span<const Reader> sources_;
  std::vector<const TensorInfo*> terms_;
  std::shared_ptr<MeanBuffers> buffers_;
};

}  // namespace

bool is_averaged(DType dtype) { return traits_of(real_dtype_of(dtype)).kind == NumberKind::kFloat; }

std::function<Lazy(std::vector<const TensorInfo*>)> lazy_means(std::span<const Reader> sources) {
  return [sources, buffers = std::make_shared<MeanBuffers>()](std::vector<const TensorInfo*> terms) -> Lazy {
    return std::make_shared<MeanValue>(sources, std::move(terms), buffers);
  };
}

}  // namespace tensorkeep
