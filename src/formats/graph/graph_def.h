#pragma once

#include <string>
#include <string_view>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::graph {

/// Whether a file that starts with `head` is a GraphDef, or the graph of a SavedModel. Neither has a magic number, so
/// this goes by the fields with which TensorFlow starts them.
bool begins_as_graph_def(std::string_view head);
bool begins_as_saved_model(std::string_view head);

/// The constants of either, named after their nodes. One within a function is "FUNCTION/NODE".
ParsedFile parse_graph(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::graph
