#include "tensorkeep/c_api.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// "" for success, and otherwise the kind and the message.
std::string outcome(tk_error* error) {
  const std::unique_ptr<tk_error, void (*)(tk_error*)> owned(error, tk_error_free);
  return error == nullptr ? "" : std::to_string(tk_error_kind(error)) + " " + tk_error_message(error);
}

auto fails_with(int kind, const std::string& words) {
  return testing::AllOf(testing::StartsWith(std::to_string(kind) + " "), HasSubstr(words));
}

class CApi : public testing::Test {
 protected:
  static constexpr std::array<std::int64_t, 2> kShape = {3, 2};
  static constexpr std::array<float, 6> kKernel = {0, 1, 2, 3, 4, 5};

  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }

  void TearDown() override {
    tk_set_warning_handler(nullptr, nullptr);
    tk_reader_close(reader_);
    tk_writer_free(writer_);
    std::filesystem::remove_all(folder_);
  }

  std::string path(const std::string& name = "") const { return folder_ + "/" + name; }
  tk_reader* reader() const { return reader_; }

  tk_writer* create(const std::string& name) {
    tk_writer_free(writer_);
    EXPECT_EQ(outcome(tk_writer_create(path(name).c_str(), &writer_)), "");
    return writer_;
  }

  static std::string add_kernel(tk_writer* writer, std::int32_t dtype = TK_DTYPE_FLOAT32,
                                std::size_t size = sizeof kKernel) {
    return outcome(tk_writer_add(writer, "kernel", dtype, 2, kShape.data(), kKernel.data(), size));
  }

  void save_kernel(const std::string& name) {
    tk_writer* writer = create(name);
    EXPECT_EQ(add_kernel(writer), "");
    EXPECT_EQ(outcome(tk_writer_commit(writer)), "");
  }

  const tk_tensor* open(const std::string& checkpoint, const char* name) {
    tk_reader_close(reader_);
    const tk_tensor* tensor = nullptr;
    EXPECT_EQ(outcome(tk_reader_open(checkpoint.c_str(), &reader_)), "");
    EXPECT_EQ(outcome(tk_reader_find(reader_, name, &tensor)), "");
    return tensor;
  }

  /// Leaves a folder whose newest checkpoint is gone, which draws a warning.
  void save_run_without_its_newest() {
    save_kernel("ckpt-1");
    std::ofstream(path("checkpoint")) << "model_checkpoint_path: \"ckpt-2\"\nall_model_checkpoint_paths: \"ckpt-1\"\n";
  }

 private:
  std::string folder_ = testing::TempDir() + "tensorkeep-c-XXXXXX";
  tk_reader* reader_ = nullptr;
  tk_writer* writer_ = nullptr;
};

TEST_F(CApi, EachFormatIsWrittenListedAndReadWholeOrInPart) {
  for (const char* name : {"model", "model.safetensors", "model.npz"}) {
    save_kernel(name);
    const tk_tensor* tensor = open(path(name), "kernel");
    ASSERT_EQ(tk_reader_count(reader()), 1);
    EXPECT_EQ(tk_reader_tensor(reader(), 0), tensor);
    EXPECT_EQ(tk_reader_tensor(reader(), 1), nullptr);
    EXPECT_STREQ(tk_dtype_name(tk_tensor_dtype(tensor)), "float32");
    EXPECT_THAT(std::vector(tk_tensor_shape(tensor), tk_tensor_shape(tensor) + tk_tensor_rank(tensor)),
                ElementsAre(3, 2));

    std::array<float, 6> whole{};
    EXPECT_EQ(outcome(tk_tensor_read(tensor, TK_DTYPE_FLOAT32, whole.data(), tk_tensor_size(tensor))), "");
    EXPECT_EQ(whole, kKernel);
    const std::array<std::int64_t, 2> start = {1, 1};
    const std::array<std::int64_t, 2> length = {2, 1};
    std::array<float, 2> part{};
    EXPECT_EQ(outcome(tk_tensor_read_part(tensor, 2, start.data(), length.data(), TK_DTYPE_FLOAT32, part.data(), 8)),
              "");
    EXPECT_THAT(part, ElementsAre(3, 5));
    EXPECT_EQ(outcome(tk_verify(path(name).c_str(), nullptr)), "");
  }
}

TEST_F(CApi, AReadThatDoesNotFitLeavesTheBufferAlone) {
  save_kernel("model");
  const tk_tensor* tensor = open(path("model"), "kernel");
  std::vector<float> buffer(6, -1);
  const auto read_part = [&](std::size_t rank, std::array<std::int64_t, 2> start, std::array<std::int64_t, 2> length) {
    return outcome(tk_tensor_read_part(tensor, rank, start.data(), length.data(), TK_DTYPE_FLOAT32, buffer.data(), 8));
  };
  EXPECT_THAT(outcome(tk_tensor_read(tensor, TK_DTYPE_INT32, buffer.data(), 24)),
              fails_with(TK_ERROR_MISMATCH, "tensor 'kernel': it is float32, not int32"));
  EXPECT_THAT(outcome(tk_tensor_read(tensor, TK_DTYPE_FLOAT32, buffer.data(), 20)),
              fails_with(TK_ERROR_MISMATCH, "takes 24 bytes"));
  EXPECT_THAT(outcome(tk_tensor_read_strings(tensor, 0, nullptr, nullptr, 0)),
              fails_with(TK_ERROR_MISMATCH, "not string"));
  EXPECT_THAT(read_part(0, {0, 0}, {1, 2}), fails_with(TK_ERROR_MISMATCH, "rank"));
  EXPECT_THAT(read_part(2, {0, 0}, {2, 2}), fails_with(TK_ERROR_MISMATCH, "takes 16 bytes"));
  EXPECT_THAT(read_part(2, {3, 0}, {1, 2}), fails_with(TK_ERROR_INVALID_ARGUMENT, "'kernel'"));
  EXPECT_THAT(read_part(2, {INT64_MAX, 0}, {1, 2}), fails_with(TK_ERROR_INVALID_ARGUMENT, "'kernel'"));
  EXPECT_THAT(read_part(2, {0, 0}, {-2, -1}), fails_with(TK_ERROR_INVALID_ARGUMENT, "'kernel'"));
  EXPECT_THAT(buffer, testing::Each(-1));
}

TEST_F(CApi, StringsAreCopiedAndComeBackEndToEnd) {
  tk_writer* writer = create("model");
  const std::string bytes("ab\0cde", 6);
  const std::array<std::uint64_t, 3> sizes = {4, 0, 2};
  EXPECT_EQ(
      outcome(tk_writer_add_strings(writer, "words", 1, kShape.data(), sizes.data(), std::string(bytes).data(), 6)),
      "");
  EXPECT_EQ(outcome(tk_writer_commit(writer)), "");

  const tk_tensor* tensor = open(path("model"), "words");
  std::array<std::uint64_t, 3> found{};
  std::string buffer(6, '-');
  EXPECT_EQ(outcome(tk_tensor_read_strings(tensor, 3, found.data(), nullptr, 0)), "");
  EXPECT_EQ(found, sizes);
  EXPECT_THAT(outcome(tk_tensor_read_strings(tensor, 2, found.data(), nullptr, 0)),
              fails_with(TK_ERROR_MISMATCH, "3 elements"));
  EXPECT_THAT(outcome(tk_tensor_read_strings(tensor, 3, found.data(), buffer.data(), 5)),
              fails_with(TK_ERROR_MISMATCH, "6 bytes"));
  EXPECT_THAT(outcome(tk_tensor_read(tensor, TK_DTYPE_STRING, buffer.data(), 6)),
              fails_with(TK_ERROR_MISMATCH, "tk_tensor_read_strings"));
  EXPECT_EQ(outcome(tk_tensor_read_strings(tensor, 3, found.data(), buffer.data(), 6)), "");
  EXPECT_EQ(buffer, bytes);
  for (const std::size_t size : {5, 7}) {
    EXPECT_THAT(
        outcome(tk_writer_add_strings(create("other"), "words", 1, kShape.data(), sizes.data(), "1234567", size)),
        fails_with(TK_ERROR_INVALID_ARGUMENT, "do not add up"));
  }
}

TEST_F(CApi, AWriterThatHasFailedWritesNothing) {
  for (const auto& [dtype, size] : {std::pair(1, 20), {7, 24}, {21, 24}, {-5, 0}, {9999, 24}}) {
    tk_writer* writer = create("model");
    const std::string failure = add_kernel(writer, dtype, size);
    EXPECT_THAT(failure, fails_with(TK_ERROR_INVALID_ARGUMENT, "tensor 'kernel'"));
    EXPECT_EQ(outcome(tk_writer_commit(writer)), failure);
  }
  EXPECT_THAT(outcome(tk_writer_add(create("model"), "x", 1, SIZE_MAX, kShape.data(), nullptr, 0)),
              fails_with(TK_ERROR_UNSUPPORTED, "rank"));
  EXPECT_TRUE(std::filesystem::is_empty(path()));
}

TEST_F(CApi, NullIsAnErrorOrAnEmptyAnswer) {
  save_kernel("model");
  const tk_tensor* tensor = open(path("model"), "kernel");
  const tk_tensor* found = tensor;
  tk_reader* opened = reader();
  tk_writer* writer = nullptr;
  char* text = nullptr;
  const char* name = nullptr;
  for (tk_error* error : {tk_reader_open(nullptr, &opened),
                          tk_reader_open("model", nullptr),
                          tk_reader_find(nullptr, "kernel", &found),
                          tk_reader_find(reader(), nullptr, &found),
                          tk_reader_find(reader(), "kernel", nullptr),
                          tk_tensor_readable_name(nullptr, &name),
                          tk_tensor_readable_name(tensor, nullptr),
                          tk_tensor_read(nullptr, 1, &text, 4),
                          tk_tensor_read(tensor, 1, nullptr, 24),
                          tk_tensor_read_part(nullptr, 0, nullptr, nullptr, 1, &text, 4),
                          tk_tensor_read_part(tensor, 2, nullptr, nullptr, 1, &text, 4),
                          tk_tensor_read_strings(nullptr, 0, nullptr, nullptr, 0),
                          tk_writer_create(nullptr, &writer),
                          tk_writer_create("model", nullptr),
                          tk_writer_add(nullptr, "x", 1, 0, nullptr, &text, 4),
                          tk_writer_add(create("x"), nullptr, 1, 0, nullptr, &text, 4),
                          tk_writer_add(create("x"), "x", 1, 1, nullptr, &text, 4),
                          tk_writer_add(create("x"), "x", 1, 0, nullptr, nullptr, 4),
                          tk_writer_add_strings(create("x"), "x", 0, nullptr, nullptr, "", 0),
                          tk_writer_commit(nullptr),
                          tk_verify(nullptr, nullptr),
                          tk_latest_checkpoint(nullptr, &text),
                          tk_latest_checkpoint(".", nullptr)}) {
    EXPECT_THAT(outcome(error), fails_with(TK_ERROR_INVALID_ARGUMENT, "is NULL"));
  }
  EXPECT_EQ(opened, nullptr);
  EXPECT_EQ(found, nullptr);
  EXPECT_EQ(tk_reader_count(nullptr) + tk_tensor_rank(nullptr) + tk_tensor_size(nullptr) + tk_tensor_dtype(nullptr) +
                tk_error_kind(nullptr),
            0);
  EXPECT_EQ(tk_tensor_name(nullptr, nullptr), nullptr);
  EXPECT_EQ(tk_tensor_shape(nullptr), nullptr);
  EXPECT_EQ(tk_error_message(nullptr), nullptr);
}

TEST_F(CApi, DamageAndAbsenceAreToldApart) {
  save_kernel("model");
  std::fstream(path("model.data-00000-of-00001")) << "!";
  std::array<float, 6> buffer{};
  const tk_tensor* tensor = open(path("model"), "kernel");
  EXPECT_THAT(outcome(tk_tensor_read(tensor, TK_DTYPE_FLOAT32, buffer.data(), 24)),
              fails_with(TK_ERROR_CORRUPT, "'kernel'"));
  EXPECT_THAT(outcome(tk_verify(path("model").c_str(), nullptr)), fails_with(TK_ERROR_CORRUPT, "'kernel'"));
  EXPECT_THAT(outcome(tk_verify(path("other").c_str(), nullptr)), fails_with(TK_ERROR_NOT_FOUND, "other"));
  EXPECT_THAT(outcome(tk_reader_find(reader(), "kernle", &tensor)), fails_with(TK_ERROR_NOT_FOUND, "'kernel'"));
}

TEST_F(CApi, ThreadsShareAReaderAndFindTensorsByReadableNames) {
  open(TENSORKEEP_FIXTURES "/tf2.19-v2-keras3/ckpt", "_CHECKPOINTABLE_OBJECT_GRAPH");
  const auto look_up_all = [&] {
    std::size_t renamed = 0;
    for (std::size_t index = 0; index < tk_reader_count(reader()); ++index) {
      const char* name = nullptr;
      const tk_tensor* found = nullptr;
      ASSERT_EQ(outcome(tk_tensor_readable_name(tk_reader_tensor(reader(), index), &name)), "");
      ASSERT_EQ(outcome(tk_reader_find(reader(), name, &found)), "");
      EXPECT_EQ(found, tk_reader_tensor(reader(), index));
      renamed += std::string(name) != tk_tensor_name(found, nullptr) ? 1 : 0;
    }
    EXPECT_GT(renamed, 0);
  };
  std::thread other(look_up_all);
  look_up_all();
  other.join();
}

TEST_F(CApi, TheLatestCheckpointIsFoundAndWarningsReachTheHandler) {
  char* latest = nullptr;
  EXPECT_EQ(outcome(tk_latest_checkpoint(path().c_str(), &latest)), "");
  EXPECT_EQ(latest, nullptr);

  save_run_without_its_newest();
  std::string warnings;
  tk_set_warning_handler([](const char* text, void* all) { *static_cast<std::string*>(all) += text; }, &warnings);
  EXPECT_EQ(outcome(tk_latest_checkpoint(path().c_str(), &latest)), "");
  EXPECT_EQ(latest, path("ckpt-1"));
  EXPECT_THAT(warnings, HasSubstr("ckpt-2"));
  tk_string_free(latest);
}

TEST_F(CApi, ALimitOnFileSizesIsAnErrorAndNoSignal) {
  save_kernel("model");
  tk_writer* writer = create("model");
  const std::vector<char> large(16 << 20);
  const auto size = static_cast<std::int64_t>(large.size());
  EXPECT_EQ(outcome(tk_writer_add(writer, "large", TK_DTYPE_INT8, 1, &size, large.data(), large.size())), "");

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1 << 20, before.rlim_max};
  std::signal(SIGXFSZ, SIG_DFL);
  setrlimit(RLIMIT_FSIZE, &small);
  tk_error* error = tk_writer_commit(writer);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(outcome(error), fails_with(TK_ERROR_IO, "too large"));
  EXPECT_NE(open(path("model"), "kernel"), nullptr);
}

TEST_F(CApi, AWarningIntoAClosedPipeIsNoSignal) {
  save_run_without_its_newest();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const int before = dup(STDERR_FILENO);
  std::signal(SIGPIPE, SIG_DFL);
  close(ends[0]);
  dup2(ends[1], STDERR_FILENO);
  const tk_tensor* tensor = open(path(), "kernel");
  dup2(before, STDERR_FILENO);
  close(before);
  close(ends[1]);
  EXPECT_NE(tensor, nullptr);
}

}  // namespace
