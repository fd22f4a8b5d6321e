// What a training run stores beside its tensors, and the ways in which people name a part of one.

#include "codec/meta_graph.h"
#include "codec/object_graph.h"
#include "codec/state_file.h"
#include "exercise.h"
#include "formats/file_names.h"
#include "reliability/simulated_disk.h"
#include "saver/vocabulary.h"
#include "targets.h"
#include "tools/inspect/numpy_index.h"

namespace tensorkeep::fuzz {
namespace {

/// Calls `visit` with each V2 checkpoint of the fixtures.
void for_each_bundle(const test::DiskImage& fixtures, const std::function<void(const Reader&)>& visit) {
  test::SimulatedDisk disk(fixtures);
  for (const auto& [path, bytes] : fixtures) {
    if (path.ends_with(kIndexSuffix)) {
      visit(Reader::open(path, {.io = disk.io()}));
    }
  }
}

bool run_object_graph(std::string_view input) {
  const train::ObjectGraph graph = format::decode_object_graph(input);
  require(format::decode_object_graph(format::encode_object_graph(graph.nodes())).nodes() == graph.nodes(),
          "a graph survives being written and read");
  for (const train::NodeId node : graph.order()) {
    graph.find(graph.path(node));
  }
  std::vector<train::ObjectNode> nodes = format::with_derived_keys(graph);
  format::mark_checkpoint_values(nodes);
  return true;
}

Inputs object_graph_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for_each_bundle(fixtures, [&](const Reader& reader) {
    if (reader.find(train::kObjectGraphKey) != nullptr) {
      seeds.push_back(reader.read(train::kObjectGraphKey).values<std::string>()[0]);
    }
  });
  return seeds;
}

bool run_state_file(std::string_view input) {
  const train::CheckpointState state = format::parse_state_file(input).state;
  try {
    const format::StateFile again = format::parse_state_file(format::print_state_file(state));
    require(again.state == state && again.checksum == format::ChecksumLine::kIntact,
            "a state survives being written and read");
  } catch (const Error& error) {
    require(false, error.what());
  }
  return true;
}

Inputs state_file_seeds(const test::DiskImage& fixtures) {
  Inputs seeds = {R"(model_checkpoint_path: 'a\303\x41' "b", all_model_checkpoint_paths: ["c", "d"] # note
                     other { inner: [1, -2.5e3f, inf] more < text: "\u00e9" > } last_preserved_timestamp: 1e9;)"};
  for (const auto& [path, bytes] : fixtures) {
    if (path.ends_with("/checkpoint")) {
      seeds.push_back(bytes);
      seeds.push_back(format::print_state_file(format::parse_state_file(bytes).state));
    }
  }
  return seeds;
}

/// A `shape_and_slice` string, and then an index into a tensor of its shape.
bool run_slice_text(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  const ShapeAndSlice parsed = ShapeAndSlice::parse(parts[0]);
  const IndexedPart part = parse_index(parts.back(), parsed.shape);
  try {
    require(ShapeAndSlice::parse(parsed.to_string()) == parsed, "a slice survives being printed and parsed");
    require(resolve(part.box, parsed.shape) == part.box && volume(part.box) == element_count(part.shape),
            "an index stays within its tensor");
  } catch (const Error& error) {
    require(false, error.what());
  }
  return true;
}

Inputs slice_text_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const std::string_view index : {"0:4,:", "-1", "[..., 2]", "1:-1, 0, ...", "(:3, -9:)"}) {
    seeds.push_back(std::string("4 6 5 -:1,2:-").append(kPartSeparator).append(index));
  }
  for_each_bundle(fixtures, [&](const Reader& reader) {
    for (const TensorInfo& tensor : reader.tensors()) {
      if (!tensor.slices.empty()) {
        seeds.push_back(ShapeAndSlice{tensor.shape, tensor.slices.back()}.to_string());
      }
    }
  });
  return seeds;
}

/// A `.meta`, a SavedModel or a SaverDef by itself.
bool run_saver_def(std::string_view input) {
  std::optional<train::SaverDef> found;
  if (!succeeds([&] { found = format::find_saver_def(input); }) || !found) {
    found = train::SaverDef::parse(input);
  }
  const std::string bytes = found->serialize();
  require(train::SaverDef::parse(bytes).serialize() == bytes, "a SaverDef survives being written and read");
  return true;
}

Inputs saver_def_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const auto& [path, bytes] : fixtures) {
    if (path.ends_with(".meta") || path.ends_with("saved_model.pb")) {
      seeds.push_back(bytes);
      seeds.push_back(format::find_saver_def(bytes).value_or(train::SaverDef()).serialize());
    }
  }
  return seeds;
}

/// The first part is the old vocabulary of a warm start, and the last the new one.
bool run_vocabulary(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  test::SimulatedDisk disk(test::DiskImage{{"/old", std::string(parts.front())}, {"/new", std::string(parts.back())}});
  const train::VocabularyMap map = train::map_vocabularies({.new_vocab = "/new", .old_vocab = "/old"}, disk.io());
  for (const std::int64_t row : map.old_rows) {
    require(row >= train::VocabularyMap::kNew && row < map.old_size, "a token's old row exists");
  }
  return true;
}

Inputs vocabulary_seeds(const test::DiskImage& /*fixtures*/) {
  return {"one\ntwo\n", std::string("\xEF\xBB\xBFone\r\ntwo").append(kPartSeparator).append("two\rthree\r")};
}

}  // namespace

const Target kSaverDefTarget = {"saver_def", run_saver_def, saver_def_seeds};
const Target kVocabularyTarget = {"vocabulary", run_vocabulary, vocabulary_seeds};
const Target kObjectGraphTarget = {"object_graph", run_object_graph, object_graph_seeds};
const Target kStateFileTarget = {"state_file", run_state_file, state_file_seeds};
const Target kSliceTextTarget = {"slice_text", run_slice_text, slice_text_seeds};

}  // namespace tensorkeep::fuzz
