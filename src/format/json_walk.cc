#include "format/json_walk.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "tensorkeep/error.h"

namespace tensorkeep::format {
namespace {

class JsonWalker final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonWalker(const std::function<void(const JsonValue&)>& visit) : visit_(visit) {}

  bool null() override { return meet({Kind::kNull}); }
  bool boolean(bool /*value*/) override { return meet({}); }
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
    throw CorruptError(fmt::format("its JSON is malformed at byte {}", position));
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
    throw CorruptError(fmt::format("its JSON is malformed at byte {}", nul + 1));
  }
  JsonWalker walker(visit);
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
