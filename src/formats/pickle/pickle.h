#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/header_reader.h"

/// Reads a Python pickle as a description. Where Python would import or call something, this only notes the name and
/// the arguments, so nothing in a file is ever run.
namespace tensorkeep::pickle {

/// A position in a Pickle's values.
using Id = std::uint32_t;

struct Value {
  enum class Kind : std::uint8_t {
    kNone,
    /// A bool too.
    kInteger,
    kFloat,
    /// An integer of more than 64 bits.
    kHugeInteger,
    /// UTF-8.
    kText,
    /// Also a `str` of Python 2.
    kBytes,
    /// A tuple, a list or a set.
    kSequence,
    /// Its items are keys and values in turn.
    kMapping,
    /// A class or a function. Its text is "module.name".
    kGlobal,
    /// What calling `callee` with `arguments` would give, after `items` and `state` were handed to it.
    kCall,
    /// Something that is stored outside the pickle. `arguments` identifies it.
    kPersistent,
  };

  Kind kind = Kind::kNone;
  /// For a call: its items are keys and values in turn.
  bool has_keys = false;
  Id callee = 0;
  Id arguments = 0;
  Id state = 0;
  /// An integer, or the bits of a float. For text and bytes, their offset in the file.
  std::int64_t number = 0;
  /// Of text and bytes. `text` has them unless they are more than kLongestText; then they have not been read.
  std::uint64_t size = 0;
  std::string text{};
  std::vector<Id> items{};
};

constexpr std::uint64_t kLongestText = 4096;

/// Values may share each other, and lead in circles. The value 0 is None.
class Pickle {
 public:
  /// Consumes one pickle. Throws CorruptError if it is malformed, and UnsupportedError past a limit.
  explicit Pickle(ByteCursor& cursor);

  Id root() const { return root_; }
  std::size_t size() const { return values_.size(); }
  const Value& operator[](Id id) const { return values_[id]; }

  /// The "module.name" of what a call calls, or "" if `id` is no such call.
  std::string_view callee_name(Id id) const;

  /// The accessors throw CorruptError if the value is of another kind.
  std::int64_t integer(Id id) const;
  const std::string& text(Id id) const;
  /// The items of a sequence that has at least `least`.
  const std::vector<Id>& sequence(Id id, std::size_t least = 0) const;

  /// A shape, or strides: a sequence of at most as many integers as a tensor may have axes.
  std::vector<std::int64_t> integers(Id id) const;

  /// The keys and values, in turn, of a dict, or of an object that was filled like one.
  std::vector<Id> entries(Id id) const;

  /// The value under `key` among such entries, or None.
  Id find(const std::vector<Id>& entries, std::string_view key) const;

 private:
  std::deque<Value> values_;
  Id root_ = 0;
};

}  // namespace tensorkeep::pickle
