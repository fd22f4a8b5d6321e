#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

/// As much of protobuf's text format as a flat message needs.
namespace tensorkeep::format {

/// `bytes` in double quotes, escaped so that every version of protobuf reads them back.
std::string text_proto_string(std::string_view bytes);

/// Walks the fields of one message, whose text must outlive it. Throws a CorruptError that names the line.
class TextProtoReader {
 public:
  explicit TextProtoReader(std::string_view text);

  /// The name of the next field, or "" at the end. The caller must then read or skip its value.
  std::string_view next_field();

  /// Calls `read_one` once, or for each item of a list in brackets.
  void for_each_value(const std::function<void()>& read_one);

  std::string read_string();
  double read_number();

  /// Skips a value of any kind, nested messages included.
  void skip_value();

 private:
  /// The next character that is neither space nor comment, or NUL at the end.
  char peek();
  bool consume(char wanted);
  std::string_view take_word();
  void append_literal(std::string& out);
  void append_escape(std::string& out);
  unsigned take_digits(int base, std::size_t least, std::size_t most);
  void skip_brackets();
  [[noreturn]] void fail(std::string_view expected) const;

  std::string_view text_;
  std::string_view rest_;
  bool after_field_ = false;
};

}  // namespace tensorkeep::format
