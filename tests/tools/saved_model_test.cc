#include "codec/saved_model.h"

#include <gtest/gtest.h>

#include <random>

#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

std::string saved_model_graph() { return contents_of(fixture("tf2.19-v2-saved-model/saved_model.pb")); }

TEST(SavedModel, ItsGraphRestoresEachVariableInItsStoredDTypeAndShape) {
  const Reader variables = Reader::open(fixture("tf2.19-v2-saved-model"));
  const std::vector<format::RestoredTensor> restored = format::find_restored_tensors(saved_model_graph());
  ASSERT_EQ(restored.size(), variables.tensors().size());
  for (const format::RestoredTensor& tensor : restored) {
    const TensorInfo& stored = variables.info(tensor.key);
    EXPECT_EQ(tensor.dtype, stored.dtype);
    // The object graph is read, but assigned to no variable.
    EXPECT_EQ(tensor.shape, holds_strings(stored.dtype) ? std::nullopt : std::optional(stored.shape));
  }
}

TEST(SavedModel, AGraphThatIsCutAnywhereIsCorrupt) {
  const std::string bytes = saved_model_graph();
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    ASSERT_THROW(format::find_restored_tensors(std::string_view(bytes).substr(0, length)), CorruptError) << length;
  }
}

TEST(SavedModel, ADamagedGraphGivesAnAnswerOrACorruptError) {
  const std::string bytes = saved_model_graph();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string damaged = bytes;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      format::find_restored_tensors(damaged);
    } catch (const CorruptError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace tensorkeep::test
