#include "reliability/damage.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "codec/checksums.h"
#include "reliability/counts.h"
#include "reliability/simulated_disk.h"
#include "support/fixtures.h"
#include "tensor/box.h"
#include "tensor/copy.h"

namespace tensorkeep::test {
namespace {

/// A checkpoint that is opened as "/model".
struct DamageSample {
  std::string name;
  DiskImage files;
};

/// Numbers, a scalar and, where the format has them, strings and a tensor in two slices.
DamageSample small_sample(Format format, int shards) {
  SimulatedDisk disk;
  const Tensor numbers = random_tensor(DType::kFloat32, {3, 2});
  const Tensor step = random_tensor(DType::kInt64, {});
  const Tensor strings = tensor_of<std::string>({"ab", "", "cde"}, {3});
  const Tensor rows = random_tensor(DType::kInt16, {2, 2});
  Writer writer("/model", {.io = disk.io(), .format = format, .shards = shards});
  writer.add("numbers", numbers.view());
  writer.add("step", step.view());
  if (format != Format::kSafetensors) {
    writer.add("strings", strings.view());
    writer.add("sliced", rows.view(), {ShapeAndSlice::parse("4 2 0,2:-")});
    writer.add("sliced", rows.view(), {ShapeAndSlice::parse("4 2 2,2:-")});
  }
  writer.commit();
  return {fmt::format("{}{}", shards > 0 ? "sharded " : "", format_name(format)), disk.state().image()};
}

DamageSample fixture_sample(const std::string& name) {
  constexpr std::string_view kPrefix = "model.ckpt";
  DamageSample sample{name, {}};
  for (const std::string& file : local_storage()->list(fixture(name))) {
    if (file.starts_with(kPrefix)) {
      sample.files["/model" + file.substr(kPrefix.size())] = contents_of(fixture(fmt::format("{}/{}", name, file)));
    }
  }
  return sample;
}

Box last_row_of(const Shape& shape) {
  Box box = whole_box(shape);
  if (!box.empty()) {
    box[0] = {shape[0] - 1, 1};
  }
  return box;
}

Tensor part_of_tensor(Tensor whole, const Box& box) { return Tensor::copy_of(subview(whole.mutable_view(), box)); }

/// Tallies reads of a damaged checkpoint, each of which must be refused or right.
class DamageVerdict {
 public:
  void judge(const Tensor& expected, const std::function<Tensor()>& read) {
    try {
      wrong_ |= !(read() == expected);
    } catch (const Error&) {
      noticed_ = true;
    }
  }

  void judge_checkpoint(const Tensors& expected, const IoOptions& io) {
    try {
      const Reader reader = Reader::open("/model", {.io = io});
      const bool lists_the_same =
          std::ranges::equal(reader.tensors(), expected, {}, &TensorInfo::name, &Tensors::value_type::first);
      for (const TensorInfo& info : reader.tensors()) {
        const auto found = expected.find(info.name);
        judge_tensor(reader, info.name, found == expected.end() ? Tensor() : found->second);
      }
      wrong_ |= !lists_the_same && !noticed_;
    } catch (const Error&) {
      noticed_ = true;
    }
  }

  bool noticed() const { return noticed_; }
  bool wrong() const { return wrong_; }

 private:
  /// The part comes first, so that it cannot lean on a check that the whole read has made.
  void judge_tensor(const Reader& reader, const std::string& name, const Tensor& expected) {
    const ReadRequest request{name};
    if (element_count(expected.shape()) > 0) {
      const Box row = last_row_of(expected.shape());
      judge(part_of_tensor(expected, row), [&] { return reader.read(name, row); });
    }
    judge(expected, [&] { return reader.read(name); });
    judge(expected, [&] { return Tensor::copy_of(reader.map_many({&request, 1})[0].view); });
  }

  bool noticed_ = false;
  bool wrong_ = false;
};

TEST(Damage, ToAnyBitOrACutAtAnyLengthNeverGivesWrongValues) {
  for (const DamageSample& sample :
       {small_sample(Format::kV2, 0), small_sample(Format::kV2, 2), small_sample(Format::kV1, 0),
        small_sample(Format::kV1, 2), small_sample(Format::kSafetensors, 0), small_sample(Format::kSafetensors, 2),
        fixture_sample("tf2.10-v2-special-floats"), fixture_sample("tf1.1-v1-sharded")}) {
    SimulatedDisk disk(sample.files);
    const Tensors expected = read_all("/model", {.io = disk.io()});
    DamageCounts counts;
    int harmless = 0;
    for (const auto& file : sample.files) {
      counts += for_each_damage(disk.bytes_of(file.first), [&](const std::string& damage) {
        DamageVerdict verdict;
        verdict.judge_checkpoint(expected, disk.io());
        EXPECT_FALSE(verdict.wrong()) << sample.name << ": " << file.first << " " << damage;
        harmless += verdict.noticed() ? 0 : 1;
      });
    }
    print_counts("{}: {} bits flipped, {} lengths cut; {} changed nothing that is read", sample.name, counts.flips,
                 counts.cuts, harmless);
  }
}

/// Flips a bit in each chunk of the largest file, and reads rows all along the tensor through a Reader that has seen
/// the file whole and through one that has not. Returns the number of flips.
int damage_large_tensor(Format format, const Tensor& tensor) {
  SimulatedDisk disk;
  write_all("/model", {{"large", tensor}}, {.io = disk.io(), .format = format});
  std::string& bytes = disk.bytes_of(format == Format::kV2 ? "/model.data-00000-of-00001" : "/model");
  const Reader seasoned = Reader::open("/model", {.io = disk.io()});
  seasoned.read("large", last_row_of(tensor.shape()));
  int flips = 0;
  for (std::size_t offset = format::kChunkBytes / 2; offset < bytes.size(); offset += format::kChunkBytes, ++flips) {
    bytes[offset] ^= 1;
    for (const Reader& reader : {seasoned, Reader::open("/model", {.io = disk.io()})}) {
      DamageVerdict verdict;
      for (Box row = last_row_of(tensor.shape()); row[0].start >= 0 && !verdict.noticed(); --row[0].start) {
        verdict.judge(part_of_tensor(tensor, row), [&] { return reader.read("large", row); });
      }
      EXPECT_TRUE(verdict.noticed() && !verdict.wrong()) << format_name(format) << " " << tensor << " at " << offset;
    }
    bytes[offset] ^= 1;
  }
  return flips;
}

TEST(Damage, ToALargeTensorIsNoticedByThePartialReadThatMeetsIt) {
  const Tensor numbers = random_tensor(DType::kFloat32, {11, 100'000});
  const Tensor strings = tensor_of(std::vector(11, std::string(400'000, 's')), {11});
  int flips = 0;
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
    flips += damage_large_tensor(format, numbers);
    flips += format == Format::kSafetensors ? 0 : damage_large_tensor(format, strings);
  }
  print_counts("{} bits flipped in tensors of over 4 MiB", flips);
}

}  // namespace
}  // namespace tensorkeep::test
