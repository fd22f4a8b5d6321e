#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/errors.h"
#include "tensorkeep/reader.h"
#include "tools/common/name_filter.h"
#include "tools/common/object_names.h"
#include "tools/common/roles.h"

namespace tensorkeep {

/// Which tensor of a checkpoint is which, and what each is for. Every tool asks this, and none judges by keys.
///
/// A key says only where a value happens to be stored: Keras 3 files a weight under its position in the optimizer's
/// list. So each tensor also has a readable name, which no other has. That is the variable's own name if it is unique
/// and includes its layer, as "dense/kernel" does, and otherwise its path through the model. The facts come from the
/// object graph, or else from a format's annotations, or else from the keys, which are then the readable names too.
///
/// Tensors are given by their position in Reader::tensors. Any number of threads may share a Description.
class Description {
 public:
  /// What to do about an object graph that cannot be read.
  enum class DamagedGraph { kThrow, kGoByKeys };

  /// Reads the object graph, if there is one.
  explicit Description(Reader reader, DamagedGraph damaged = DamagedGraph::kThrow);

  /// Goes by `graph` in place of the stored one.
  Description(Reader reader, train::ObjectGraph graph);

  /// Whether any tensor of `reader` could have a name other than its key. It reads nothing.
  static bool may_have_names(const Reader& reader);

  const Reader& reader() const { return reader_; }
  std::size_t size() const { return purposes_.size(); }
  const TensorInfo& info(std::size_t tensor) const { return reader_.tensors()[tensor]; }
  std::size_t position_of(const TensorInfo& tensor) const { return &tensor - reader_.tensors().data(); }

  /// Whether the names come from a graph or from annotations.
  bool has_names() const { return !names_.empty(); }
  const std::string& name(std::size_t tensor) const { return has_names() ? names_[tensor] : info(tensor).name; }
  const Purpose& purpose(std::size_t tensor) const { return purposes_[tensor]; }
  bool is_weight(std::size_t tensor) const { return purposes_[tensor].role == Role::kWeights; }

  /// Null without an object graph, and for a tensor that it does not lead to.
  const StoredObjects* objects() const { return objects_ ? &*objects_ : nullptr; }
  const ObjectPlace* place(std::size_t tensor) const;

  /// All that the tensor answers to, without repeats: its readable name, its path without and with escapes, its key.
  std::vector<std::string> spellings(std::size_t tensor) const;
  bool is_kept(const NameFilter& filter, std::size_t tensor) const;

  /// The tensor with this spelling. A key comes first, and then a readable name.
  std::optional<std::size_t> find(std::string_view spelling) const;
  /// Like find, but throws a NotFoundError that suggests the nearest names.
  std::size_t require(std::string_view spelling) const;
  /// "; did you mean 'a' or 'b'?" for the names that are nearest to `text`, or "".
  std::string suggestion(std::string_view text) const;

  /// Throws a NotFoundError that says that there is no object at `path`, and suggests the nearest.
  [[noreturn]] void refuse_unknown_object(std::string_view path) const;

  /// `message` with the readable name after each quoted key.
  std::string with_names(std::string_view message) const;

  /// Runs `action`, and adds readable names to the message of any Error that it throws.
  template <typename Action>
  decltype(auto) naming_errors(const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      if (const std::string message = with_names(error.what()); message != error.what()) {
        rethrow_as(error, message);
      }
      throw;
    }
  }

 private:
  using Index = std::unordered_map<std::string, std::size_t>;

  void read_objects(DamagedGraph damaged);
  void describe();
  void choose_names();
  void take_annotations();

  Reader reader_;
  std::optional<StoredObjects> objects_;
  std::vector<Purpose> purposes_;
  std::vector<std::string> names_;
  /// The spellings other than keys.
  Index index_;
};

}  // namespace tensorkeep
