#include "formats/pickle/pickle.h"

#include <fmt/core.h>

#include <charconv>
#include <unordered_map>

#include "core/limits.h"
#include "formats/common/format_limits.h"
#include "tensorkeep/error.h"

namespace tensorkeep::pickle {
namespace {

using Kind = Value::Kind;

/// The operations of protocols 1 to 5. The names are those of Python's
/// module `pickletools`.
// clang-format off
enum Operation : std::uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kDup = '2',
  kNone = 'N', kNewTrue = 0x88, kNewFalse = 0x89, kInt = 'I', kLong = 'L', kBinInt = 'J', kBinInt1 = 'K',
  kBinInt2 = 'M', kLong1 = 0x8a, kLong4 = 0x8b, kBinFloat = 'G',
  kBinString = 'T', kShortBinString = 'U', kBinBytes = 'B', kShortBinBytes = 'C', kBinBytes8 = 0x8e, kByteArray8 = 0x96,
  kBinUnicode = 'X', kShortBinUnicode = 0x8c, kBinUnicode8 = 0x8d,
  kEmptyTuple = ')', kTuple = 't', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87,
  kEmptyList = ']', kList = 'l', kAppend = 'a', kAppends = 'e', kEmptySet = 0x8f, kAddItems = 0x90, kFrozenSet = 0x91,
  kEmptyDict = '}', kDict = 'd', kSetItem = 's', kSetItems = 'u',
  kBinGet = 'h', kLongBinGet = 'j', kBinPut = 'q', kLongBinPut = 'r', kMemoize = 0x94,
  kGlobal = 'c', kStackGlobal = 0x93, kReduce = 'R', kNewObj = 0x81, kNewObjEx = 0x92, kObj = 'o', kBuild = 'b',
  kBinPersId = 'Q', kProto = 0x80, kFrame = 0x95,
};
// clang-format on

class Machine {
 public:
  Machine(ByteCursor& cursor, std::deque<Value>& values) : cursor_(cursor), values_(values) { values_.emplace_back(); }

  Id run() {
    for (std::uint8_t operation = 0; (operation = cursor_.take_byte()) != kStop;) {
      if (!push_plain_value(operation) && !build_container(operation) && !describe_object(operation) &&
          !manage_stack(operation)) {
        throw CorruptError(fmt::format("its pickle has the operation {:#04x} at offset {}, which no saved tensor needs",
                                       operation, cursor_.position() - 1));
      }
      if (values_.size() + memo_.size() + references_ / 4 > limits::kPickleValues) {
        throw UnsupportedError(fmt::format("its pickle has more values than the limit of {}", limits::kPickleValues));
      }
    }
    return pop();
  }

 private:
  bool push_plain_value(std::uint8_t operation) {
    switch (operation) {
      case kNone:
        return push(0);
      case kNewTrue:
      case kNewFalse:
        return push_integer(operation == kNewTrue ? 1 : 0);
      case kInt:
      case kLong:
        return push_decimal(cursor_.take_until('\n'));
      case kBinInt:
        return push_signed(4);
      case kBinInt1:
      case kBinInt2:
        return push_integer(cursor_.take_number(operation == kBinInt1 ? 1 : 2));
      case kLong1:
      case kLong4:
        return push_signed(cursor_.take_number(operation == kLong1 ? 1 : 4));
      case kBinFloat:
        return push_new(
            {.kind = Kind::kFloat, .number = static_cast<std::int64_t>(__builtin_bswap64(cursor_.take_number(8)))});
      case kShortBinString:
      case kShortBinBytes:
        return push_string(Kind::kBytes, 1);
      case kBinString:
      case kBinBytes:
        return push_string(Kind::kBytes, 4);
      case kBinBytes8:
      case kByteArray8:
        return push_string(Kind::kBytes, 8);
      case kShortBinUnicode:
        return push_string(Kind::kText, 1);
      case kBinUnicode:
        return push_string(Kind::kText, 4);
      case kBinUnicode8:
        return push_string(Kind::kText, 8);
      default:
        return false;
    }
  }

  bool build_container(std::uint8_t operation) {
    switch (operation) {
      case kEmptyTuple:
      case kEmptyList:
      case kEmptySet:
        return push_new({Kind::kSequence});
      case kTuple:
      case kList:
      case kFrozenSet:
        return push_new({.kind = Kind::kSequence, .items = pop_to_mark()});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return push_new({.kind = Kind::kSequence, .items = pop_many(operation - kTuple1 + 1)});
      case kEmptyDict:
        return push_new({Kind::kMapping});
      case kDict: {
        const std::vector<Id> entries = pop_to_mark();
        return push_new({Kind::kMapping}) && add_items(entries, Kind::kMapping);
      }
      case kAppend:
        return add_items(pop_many(1), Kind::kSequence);
      case kAppends:
      case kAddItems:
        return add_items(pop_to_mark(), Kind::kSequence);
      case kSetItem:
        return add_items(pop_many(2), Kind::kMapping);
      case kSetItems:
        return add_items(pop_to_mark(), Kind::kMapping);
      default:
        return false;
    }
  }

  bool describe_object(std::uint8_t operation) {
    switch (operation) {
      case kGlobal: {
        const std::string module = cursor_.take_until('\n');
        return push_global(module, cursor_.take_until('\n'));
      }
      case kStackGlobal: {
        const std::vector<Id> names = pop_many(2);
        return push_global(values_[names[0]].text, values_[names[1]].text);
      }
      case kReduce:
      case kNewObj: {
        const std::vector<Id> parts = pop_many(2);
        return push_new({.kind = Kind::kCall, .callee = parts[0], .arguments = parts[1]});
      }
      case kNewObjEx: {
        const std::vector<Id> parts = pop_many(3);
        return push_new({.kind = Kind::kCall, .callee = parts[0], .arguments = parts[1], .items = {parts[2]}});
      }
      case kObj: {
        std::vector<Id> parts = pop_to_mark();
        require(!parts.empty());
        push_new({.kind = Kind::kSequence, .items = {parts.begin() + 1, parts.end()}});
        return push_new({.kind = Kind::kCall, .callee = parts[0], .arguments = pop()});
      }
      case kBuild: {
        const Id state = pop();
        require(values_[top()].kind == Kind::kCall);
        values_[top()].state = state;
        return true;
      }
      case kBinPersId:
        return push_new({.kind = Kind::kPersistent, .arguments = pop()});
      default:
        return false;
    }
  }

  bool manage_stack(std::uint8_t operation) {
    switch (operation) {
      case kProto:
      case kFrame:
        cursor_.skip(operation == kProto ? 1 : 8);
        return true;
      case kMark:
        marks_.push_back(stack_.size());
        ++references_;
        return true;
      case kPop:
        pop();
        return true;
      case kPopMark:
        pop_to_mark();
        return true;
      case kDup:
        return push(top());
      case kBinPut:
      case kLongBinPut:
        memo_.insert_or_assign(cursor_.take_number(operation == kBinPut ? 1 : 4), top());
        return true;
      case kMemoize:
        memo_.insert_or_assign(memo_.size(), top());
        return true;
      case kBinGet:
      case kLongBinGet: {
        const auto found = memo_.find(cursor_.take_number(operation == kBinGet ? 1 : 4));
        require(found != memo_.end());
        return push(found->second);
      }
      default:
        return false;
    }
  }

  void require(bool holds) const {
    if (!holds) {
      throw CorruptError(
          fmt::format("its pickle is malformed before offset {}, so the file is damaged", cursor_.position()));
    }
  }

  /// These return true so that a case can end with them.
  bool push(Id id) {
    stack_.push_back(id);
    ++references_;
    return true;
  }

  bool push_new(Value value) {
    values_.push_back(std::move(value));
    return push(static_cast<Id>(values_.size() - 1));
  }

  bool push_integer(std::uint64_t bits) {
    return push_new({.kind = Kind::kInteger, .number = static_cast<std::int64_t>(bits)});
  }

  bool push_signed(std::uint64_t width) {
    if (width > 8) {
      cursor_.skip(width);
      return push_new({Kind::kHugeInteger});
    }
    const std::uint64_t sign = width == 0 ? 0 : std::uint64_t{1} << (8 * width - 1);
    return push_integer((cursor_.take_number(width) ^ sign) - sign);
  }

  /// Python 2 and protocol 1 write an int of more than 32 bits in digits.
  bool push_decimal(std::string_view digits) {
    std::int64_t number = 0;
    const std::errc error = std::from_chars(digits.begin(), digits.end(), number).ec;
    require(error != std::errc::invalid_argument);
    return error == std::errc() ? push_integer(number) : push_new({Kind::kHugeInteger});
  }

  bool push_string(Kind kind, std::size_t size_width) {
    ByteCursor bytes = cursor_.take_part(cursor_.take_number(size_width));
    Value value{.kind = kind, .number = static_cast<std::int64_t>(bytes.position()), .size = bytes.left()};
    value.text = bytes.take_bytes(value.size <= kLongestText ? value.size : 0);
    return push_new(std::move(value));
  }

  bool push_global(std::string_view module, std::string_view name) {
    constexpr std::size_t kLongestPart = 100;
    return push_new({.kind = Kind::kGlobal,
                     .text = fmt::format("{}.{}", module.substr(0, kLongestPart), name.substr(0, kLongestPart))});
  }

  /// As in Python, what lies below a mark is out of reach until the mark is popped.
  void require_on_stack(std::size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()));
  }

  Id top() const {
    require_on_stack(1);
    return stack_.back();
  }

  Id pop() {
    const Id id = top();
    stack_.pop_back();
    return id;
  }

  std::vector<Id> pop_many(std::size_t count) {
    require_on_stack(count);
    std::vector<Id> ids(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return ids;
  }

  std::vector<Id> pop_to_mark() {
    require(!marks_.empty());
    std::vector<Id> ids = pop_many(stack_.size() - marks_.back());
    marks_.pop_back();
    return ids;
  }

  bool add_items(const std::vector<Id>& items, Kind kind) {
    Value& target = values_[top()];
    const bool has_keys = kind == Kind::kMapping;
    require(target.kind == kind ||
            (target.kind == Kind::kCall && (target.items.empty() || target.has_keys == has_keys)));
    require(!has_keys || items.size() % 2 == 0);
    target.has_keys = has_keys;
    target.items.insert(target.items.end(), items.begin(), items.end());
    return true;
  }

  ByteCursor& cursor_;
  std::deque<Value>& values_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Id> memo_;
  /// How often anything was pushed, which bounds the stack and the items of all containers.
  std::size_t references_ = 0;
};

[[noreturn]] void throw_not_a(std::string_view expected) {
  throw CorruptError(fmt::format("its pickle has something else where {} should be, so the file is damaged", expected));
}

}  // namespace

Pickle::Pickle(ByteCursor& cursor) : root_(Machine(cursor, values_).run()) {}

std::string_view Pickle::callee_name(Id id) const {
  Id callee_id = values_[id].callee;
  // Before PyTorch 1.6, the class of a module is stored outside, as ("module", the class, its file, its source).
  const std::vector<Id>& outside = values_[values_[callee_id].arguments].items;
  if (values_[callee_id].kind == Kind::kPersistent && outside.size() > 2) {
    callee_id = outside[outside.size() - 3];
  }
  const Value& callee = values_[callee_id];
  return callee.kind == Kind::kGlobal ? callee.text : std::string_view();
}

std::int64_t Pickle::integer(Id id) const {
  if (values_[id].kind != Kind::kInteger) {
    throw_not_a("an integer");
  }
  return values_[id].number;
}

const std::string& Pickle::text(Id id) const {
  const Value& value = values_[id];
  if ((value.kind != Kind::kText && value.kind != Kind::kBytes) || value.size > kLongestText) {
    throw_not_a("a name");
  }
  return value.text;
}

const std::vector<Id>& Pickle::sequence(Id id, std::size_t least) const {
  if (values_[id].kind != Kind::kSequence || values_[id].items.size() < least) {
    throw_not_a(least == 0 ? "a tuple" : fmt::format("a tuple of {}", least));
  }
  return values_[id].items;
}

std::vector<std::int64_t> Pickle::integers(Id id) const {
  const std::vector<Id>& items = sequence(callee_name(id) == "torch.Size" ? sequence(values_[id].arguments, 1)[0] : id);
  if (items.size() > limits::kRank) {
    throw UnsupportedError(fmt::format("it has more axes than the limit of {}", limits::kRank));
  }
  std::vector<std::int64_t> numbers;
  numbers.reserve(items.size());
  for (const Id item : items) {
    numbers.push_back(integer(item));
  }
  return numbers;
}

std::vector<Id> Pickle::entries(Id id) const {
  const Value& value = values_[id];
  std::vector<Id> found;
  // Python 2 makes an OrderedDict from a list of pairs.
  const std::vector<Id>& arguments = values_[value.arguments].items;
  if (callee_name(id) == "collections.OrderedDict" && !arguments.empty()) {
    for (const Id pair : sequence(arguments[0])) {
      found.push_back(sequence(pair, 2)[0]);
      found.push_back(sequence(pair, 2)[1]);
    }
  }
  if (value.has_keys) {
    found.insert(found.end(), value.items.begin(), value.items.end());
  }
  return found;
}

Id Pickle::find(const std::vector<Id>& entries, std::string_view key) const {
  for (std::size_t at = 0; at + 1 < entries.size(); at += 2) {
    if (values_[entries[at]].text == key) {
      return entries[at + 1];
    }
  }
  return 0;
}

}  // namespace tensorkeep::pickle
