#include "saver/vocabulary.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "core/errors.h"
#include "core/text.h"
#include "storage/files.h"
#include "tensor/box.h"
#include "tensor/copy.h"

namespace tensorkeep::train {
namespace {

constexpr std::uint64_t kVocabularyBytes = std::uint64_t{16} << 30;

/// The first `size` lines of `text`, or all for -1, without line ends or a byte order mark.
std::vector<std::string_view> vocabulary_tokens(const std::string& path, std::string_view text, std::int64_t size) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InvalidArgumentError(fmt::format("{}: it is UTF-16; save the vocabulary as UTF-8", path));
  }
  text.remove_prefix(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<std::string_view> tokens;
  while (!text.empty() && std::ssize(tokens) != size) {
    std::string_view line = text.substr(0, text.find(line_end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line.remove_suffix(line.ends_with('\r') ? 1 : 0);
    if (line.empty()) {
      throw InvalidArgumentError(fmt::format("{}: line {} is empty, so the rows of the tokens after it are uncertain",
                                             path, tokens.size() + 1));
    }
    tokens.push_back(line);
  }
  if (size != -1 && std::ssize(tokens) != size) {
    throw InvalidArgumentError(
        fmt::format("{}: it has {}, but its size is given as {}", path, counted(tokens.size(), "token"), size));
  }
  return tokens;
}

Tensor new_vocabulary_rows(DType dtype, const Shape& shape, const VocabInfo& info) {
  if (!info.backup_initializer || element_count(shape) == 0) {
    return {dtype, shape};
  }
  Tensor rows = info.backup_initializer(dtype, shape);
  if (rows.dtype() != dtype || rows.shape() != shape) {
    throw InvalidArgumentError(fmt::format("backup_initializer gave {} {}, but {} {} is needed",
                                           dtype_name(rows.dtype()), shape_text(rows.shape()), dtype_name(dtype),
                                           shape_text(shape)));
  }
  return rows;
}

}  // namespace

VocabularyMap map_vocabularies(const VocabInfo& info, const IoOptions& io) {
  const auto read = [&](const std::string& path) { return read_file(*storage_for(path, io), path, kVocabularyBytes); };
  const std::string old_text = read(info.old_vocab);
  std::unordered_map<std::string_view, std::int64_t> old_rows;
  VocabularyMap map;
  for (const std::string_view token : vocabulary_tokens(info.old_vocab, old_text, info.old_vocab_size)) {
    if (const auto [earlier, is_new] = old_rows.try_emplace(token, map.old_size++); !is_new) {
      throw InvalidArgumentError(fmt::format("{}: the token {} is on lines {} and {}", info.old_vocab, quote(token),
                                             earlier->second + 1, map.old_size));
    }
  }
  if (map.old_size == 0) {
    throw InvalidArgumentError(
        fmt::format("{}: the old vocabulary is empty, so none of the stored rows could be used", info.old_vocab));
  }
  const std::string new_text = read(info.new_vocab);
  for (const std::string_view token : vocabulary_tokens(info.new_vocab, new_text, info.new_vocab_size)) {
    const auto found = old_rows.find(token);
    map.old_rows.push_back(found == old_rows.end() ? VocabularyMap::kNew : found->second);
  }
  if (std::ranges::count(map.old_rows, VocabularyMap::kNew) == std::ssize(map.old_rows)) {
    warn(io, fmt::format("{}: none of its tokens is in {}, so none of the stored rows is used", info.new_vocab,
                         info.old_vocab));
  }
  return map;
}

Tensor remap_rows(const Tensor& old, const Shape& shape, const VocabularyMap& map, const VocabInfo& info) {
  const auto axis = static_cast<std::size_t>(info.axis);
  Shape new_shape = shape;
  new_shape[axis] = std::ranges::count(map.old_rows, VocabularyMap::kNew) + info.num_oov_buckets;
  const Tensor new_rows = new_vocabulary_rows(old.dtype(), new_shape, info);

  Tensor result(old.dtype(), shape);
  Box box = whole_box(shape);
  const auto row_box = [&](std::int64_t row) -> const Box& {
    box[axis] = {row, 1};
    return box;
  };
  std::int64_t next_new = 0;
  for (std::int64_t row = 0; row < shape[axis]; ++row) {
    const std::int64_t old_row = row < std::ssize(map.old_rows) ? map.old_rows[row] : VocabularyMap::kNew;
    const TensorView from = old_row == VocabularyMap::kNew ? subview(new_rows.view(), row_box(next_new++))
                                                           : subview(old.view(), row_box(old_row));
    copy_elements(from, subview(result.mutable_view(), row_box(row)));
  }
  return result;
}

}  // namespace tensorkeep::train
