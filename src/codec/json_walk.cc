#include "codec/json_walk.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::format {
namespace {

/// `byte` counts from 1. Text that has lines may have been edited, so its line is shown too.
[[noreturn]] void throw_malformed_json(std::string_view json, std::size_t byte) {
  std::string message = fmt::format("its JSON is malformed at byte {}", byte);
  if (byte > json.size()) {
    message += ", where it ends too soon";
  } else if (json.find('\n') != std::string_view::npos) {
    const std::string_view before = json.substr(0, byte - 1);
    const std::string_view line = json.substr(before.rfind('\n') + 1);
    message += fmt::format(", in or just before line {}: {}", std::ranges::count(before, '\n') + 1,
                           quote(line.substr(0, line.find_first_of("\r\n"))));
  }
  throw CorruptError(message);
}

class JsonWalker final : public nlohmann::json::json_sax_t {
 public:
  JsonWalker(std::string_view json, const std::function<void(const JsonValue&)>& visit) : json_(json), visit_(visit) {}

  bool null() override { return meet({Kind::kNull}); }
  bool boolean(bool value) override { return meet({.truth = value}); }
  bool number_integer(std::int64_t /*value*/) override { return meet({}); }
  bool number_unsigned(std::uint64_t value) override { return meet({.kind = Kind::kWholeNumber, .number = value}); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return meet({}); }
  bool binary(binary_t& /*value*/) override { return meet({}); }
  bool string(std::string& value) override { return meet({.kind = Kind::kText, .text = value}); }
  bool start_object(std::size_t /*size*/) override { return enter(Kind::kObject); }
  bool start_array(std::size_t /*size*/) override { return enter(Kind::kArray); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    path_.back() = name;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw_malformed_json(json_, position);
  }

 private:
  using Kind = JsonValue::Kind;

  bool meet(JsonValue value) {
    value.path = path_;
    visit_(value);
    return true;
  }

  bool enter(Kind kind) {
    constexpr std::size_t kDeepest = 128;
    if (path_.size() == kDeepest) {
      throw CorruptError(fmt::format("its JSON is nested more than {} deep", kDeepest));
    }
    meet({kind});
    path_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    return true;
  }

  std::string_view json_;
  const std::function<void(const JsonValue&)>& visit_;
  std::vector<std::string> path_;
};

bool needs_no_json_escape(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
}

}  // namespace

void walk_json(std::string_view json, const std::function<void(const JsonValue&)>& visit) {
  // The parser would take a NUL for the end of the text.
  if (const std::size_t nul = json.find('\0'); nul != std::string_view::npos) {
    throw_malformed_json(json, nul + 1);
  }
  JsonWalker walker(json, visit);
  nlohmann::json::sax_parse(json, &walker);
}

std::string json_string(std::string_view text) {
  return needs_no_json_escape(text) ? fmt::format("\"{}\"", text) : nlohmann::json(text).dump();
}

bool is_utf8(std::string_view text) {
  try {
    return needs_no_json_escape(text) || !nlohmann::json(text).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace tensorkeep::format
