#include "codec/text_proto.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/text.h"
#include "platform/numbers.h"
#include "tensorkeep/error.h"

namespace tensorkeep::format {
namespace {

/// Each letter that may follow a backslash, and at the same position the byte that it stands for.
constexpr std::string_view kEscapeLetters = "nrt\"'\\abfv?";
constexpr std::string_view kEscapedBytes = "\n\r\t\"'\\\a\b\f\v?";
/// How many of those are used when writing.
constexpr std::size_t kWrittenEscapes = 6;

bool is_quote_mark(char c) { return c == '"' || c == '\''; }

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("_.+-").find(c) != std::string_view::npos;
}

}  // namespace

std::string text_proto_string(std::string_view bytes) {
  std::string text = "\"";
  for (const char c : bytes) {
    if (const std::size_t escape = kEscapedBytes.find(c); escape < kWrittenEscapes) {
      text += {'\\', kEscapeLetters[escape]};
    } else if (c < ' ' || c > '~') {
      text += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      text += c;
    }
  }
  return text + '"';
}

TextProtoReader::TextProtoReader(std::string_view text) : text_(text), rest_(text) {
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; rest_.starts_with(kByteOrderMark)) {
    rest_.remove_prefix(kByteOrderMark.size());
  }
}

std::string_view TextProtoReader::next_field() {
  if (after_field_ && !consume(',')) {
    consume(';');
  }
  after_field_ = true;
  const char first = peek();
  if (rest_.empty()) {
    return {};
  }
  if (std::isalpha(static_cast<unsigned char>(first)) == 0 && first != '_') {
    fail("a field name");
  }
  const std::string_view name = take_word();
  if (!consume(':') && peek() != '{' && peek() != '<') {
    fail("':'");
  }
  return name;
}

void TextProtoReader::for_each_value(const std::function<void()>& read_one) {
  if (!consume('[')) {
    read_one();
  } else if (!consume(']')) {
    do {
      read_one();
    } while (consume(','));
    if (!consume(']')) {
      fail("',' or ']'");
    }
  }
}

std::string TextProtoReader::read_string() {
  if (!is_quote_mark(peek())) {
    fail("text in straight quotes");
  }
  std::string value;
  while (is_quote_mark(peek())) {
    append_literal(value);
  }
  return value;
}

double TextProtoReader::read_number() {
  peek();
  const std::string_view before = rest_;
  const std::string_view word = take_word();
  double value = 0;
  const auto [end, error] = parse_double(word, value);
  if (const std::string_view tail = word.substr(end - word.data());
      error != std::errc() || !(tail.empty() || tail == "f" || tail == "F")) {
    rest_ = before;
    fail("a number");
  }
  return value;
}

void TextProtoReader::skip_value() {
  const char first = peek();
  if (is_quote_mark(first)) {
    read_string();
  } else if (first == '{' || first == '<' || first == '[') {
    skip_brackets();
  } else if (take_word().empty()) {
    fail("a value");
  }
}

char TextProtoReader::peek() {
  while (!rest_.empty()) {
    if (rest_[0] == '#') {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    } else if (std::isspace(static_cast<unsigned char>(rest_[0])) != 0) {
      rest_.remove_prefix(1);
    } else {
      return rest_[0];
    }
  }
  return '\0';
}

bool TextProtoReader::consume(char wanted) {
  const bool found = peek() == wanted;
  rest_.remove_prefix(found ? 1 : 0);
  return found;
}

std::string_view TextProtoReader::take_word() {
  const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_word_character));
  rest_.remove_prefix(word.size());
  return word;
}

void TextProtoReader::append_literal(std::string& out) {
  const char mark = rest_[0];
  rest_.remove_prefix(1);
  for (;;) {
    if (rest_.empty() || rest_[0] == '\n' || rest_[0] == '\0') {
      fail("a closing quote");
    }
    const char c = rest_[0];
    rest_.remove_prefix(1);
    if (c == mark) {
      return;
    }
    if (c == '\\') {
      append_escape(out);
    } else {
      out += c;
    }
  }
}

void TextProtoReader::append_escape(std::string& out) {
  const char letter = rest_.empty() ? '\0' : rest_[0];
  if (const std::size_t escape = kEscapeLetters.find(letter); escape != std::string_view::npos) {
    rest_.remove_prefix(1);
    out += kEscapedBytes[escape];
  } else if (letter == 'x' || letter == 'X') {
    rest_.remove_prefix(1);
    out += static_cast<char>(take_digits(16, 1, 2));
  } else if (letter == 'u' || letter == 'U') {
    rest_.remove_prefix(1);
    const std::size_t digits = letter == 'u' ? 4 : 8;
    append_utf8(out, take_digits(16, digits, digits));
  } else {
    out += static_cast<char>(take_digits(8, 1, 3));
  }
}

unsigned TextProtoReader::take_digits(int base, std::size_t least, std::size_t most) {
  unsigned value = 0;
  const char* end = std::from_chars(rest_.data(), rest_.data() + std::min(most, rest_.size()), value, base).ptr;
  const auto taken = static_cast<std::size_t>(end - rest_.data());
  if (taken < least || value > 0x10FFFF) {
    fail("an escape (a backslash in a path is written twice)");
  }
  rest_.remove_prefix(taken);
  return value;
}

void TextProtoReader::skip_brackets() {
  constexpr std::string_view kOpeners = "{<[";
  constexpr std::string_view kClosers = "}>]";
  std::string awaited;
  do {
    const char c = peek();
    if (const std::size_t kind = kOpeners.find(c); kind != std::string_view::npos) {
      awaited += kClosers[kind];
      consume(c);
    } else if (consume(awaited.back())) {
      awaited.pop_back();
    } else if (is_quote_mark(c)) {
      read_string();
    } else if (take_word().empty() && !consume(':') && !consume(',') && !consume(';')) {
      fail(fmt::format("'{}'", awaited.back()));
    }
  } while (!awaited.empty());
}

void TextProtoReader::fail(std::string_view expected) const {
  const auto line = std::count(text_.data(), rest_.data(), '\n') + 1;
  const std::string_view found = rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 40));
  throw CorruptError(fmt::format("line {}: expected {}, but found {}", line, expected,
                                 rest_.empty()   ? "the end of the file"
                                 : found.empty() ? "the end of the line"
                                                 : quote(found)));
}

}  // namespace tensorkeep::format
