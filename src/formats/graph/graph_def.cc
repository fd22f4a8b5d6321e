#include "formats/graph/graph_def.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/wire.h"
#include "core/text.h"
#include "formats/common/format_limits.h"
#include "formats/graph/proto_fields.h"
#include "formats/graph/tensor_proto.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::graph {
namespace {

/// Removes the tag and the length of the delimited field `number`, if that comes first, and returns the length.
std::optional<std::uint64_t> enter_field(std::string_view& bytes, std::uint32_t number) {
  if (!bytes.starts_with(static_cast<char>(format::bytes_field(number)))) {
    return std::nullopt;
  }
  bytes.remove_prefix(1);
  try {
    return format::take_varint(bytes);
  } catch (const CorruptError&) {
    return std::nullopt;
  }
}

/// Removes the field `number` if it comes first and is a word of visible characters.
bool skip_name_field(std::string_view& bytes, std::uint32_t number) {
  const std::uint64_t size = enter_field(bytes, number).value_or(0);
  return size > 0 && size <= bytes.size() &&
         std::ranges::all_of(format::take_bytes(bytes, size), [](unsigned char c) { return c > ' '; });
}

class ConstantFinder {
 public:
  explicit ConstantFinder(std::uint32_t member) : member_(member) {}

  /// The graphs of one SavedModel are variants of one model, so all but the first get a prefix.
  void add_saved_model(const ByteCursor& model) {
    std::size_t graphs = 0;
    for_each_delimited(model, 2, [&](const ByteCursor& meta_graph) {
      const std::string prefix = graphs++ == 0 ? "" : fmt::format("meta_graph_{}", graphs - 1);
      for_each_delimited(meta_graph, 2, [&](const ByteCursor& graph) { add_graph(graph, prefix); });
    });
  }

  void add_graph(const ByteCursor& graph, const std::string& prefix) {
    for_each_delimited(graph, 1, [&](const ByteCursor& node) { add_node(node, prefix); });
    for_each_delimited(graph, 2, [&](const ByteCursor& library) {
      for_each_delimited(library, 1, [&](const ByteCursor& function) {
        std::string name;
        for_each_delimited(function, 1, [&](const ByteCursor& signature) { name = string_field(signature, 1); });
        name = join_path(prefix, name);
        for_each_delimited(function, 3, [&](const ByteCursor& node) { add_node(node, name); });
      });
    });
  }

  bool has_variables() const { return !variables_.empty(); }

  ParsedFile release() && {
    if (!variables_.empty()) {
      parsed_.warnings.push_back(listed_briefly(
          "the graph is not frozen: its constants are listed, but only a checkpoint has the values of the variables",
          variables_));
    }
    return std::move(parsed_);
  }

 private:
  void add_node(const ByteCursor& node, const std::string& prefix) {
    const std::string operation = string_field(node, 2);
    const bool is_variable = operation == "Variable" || operation == "VariableV2" || operation == "VarHandleOp";
    if (!is_variable && operation != "Const" && operation != "HostConst" && operation != "ImmutableConst") {
      return;
    }
    StoredArray array{{join_path(prefix, string_field(node, 1)), DType{}}, {member_}};
    budget_.add(array.info.name.size());
    if (is_variable) {
      variables_.push_back(quote(array.info.name));
      return;
    }
    std::optional<ByteCursor> tensor;
    for_each_delimited(node, 5, [&](const ByteCursor& attribute) {
      if (string_field(attribute, 1) == "value") {
        for_each_delimited(attribute, 2, [&](const ByteCursor& value) {
          for_each_delimited(value, 8, [&](const ByteCursor& found) { tensor = found; });
        });
      }
    });
    array.defect = format::defect_of([&] {
      if (!tensor) {
        throw UnsupportedError("the graph has no value for it, or keeps it in another file, which is never opened");
      }
      describe_tensor_proto(*tensor, array);
    });
    parsed_.arrays.push_back(std::move(array));
  }

  std::uint32_t member_;
  limits::EntryBudget budget_;
  std::vector<std::string> variables_;
  ParsedFile parsed_;
};

}  // namespace

bool begins_as_graph_def(std::string_view head) {
  // A node, with its name and its operation.
  return enter_field(head, 1) && skip_name_field(head, 1) && skip_name_field(head, 2);
}

bool begins_as_saved_model(std::string_view head) {
  // The schema's version, which is 1, and a meta graph with its own facts or its graph.
  const bool has_version = head.starts_with("\x08\x01");
  head.remove_prefix(has_version ? 2 : 0);
  return has_version && enter_field(head, 2) && (enter_field(head, 1) || enter_field(head, 2));
}

ParsedFile parse_graph(MemberStorage& members, const std::string& path) {
  const std::uint32_t member = members.add_file(path);
  const std::shared_ptr<const ReadableFile> file = members.open_member(member);
  HeaderReader reader(*file);
  ConstantFinder finder(member);
  if (begins_as_saved_model(read_file_head(*file))) {
    finder.add_saved_model({reader, 0});
    const std::string index = join_path(folder_of(path), "variables/variables.index");
    if (finder.has_variables() && !is_file(members.outer(), index)) {
      throw NotFoundError(
          fmt::format("{} is missing: the SavedModel has variables, but only its graph was copied", index));
    }
  } else {
    finder.add_graph({reader, 0}, "");
  }
  return std::move(finder).release();
}

}  // namespace tensorkeep::graph
