#include "engine/driver.h"
#include "formats/common/array_source.h"
#include "formats/graph/graph_def.h"
#include "formats/graph/tflite.h"

namespace tensorkeep {

extern constexpr FormatDriver kGraphDefDriver{
    .format = Format::kGraphDef,
    .name = "graphdef",
    .recognises =
        [](const FileHead& file) {
          return graph::begins_as_graph_def(file.bytes) || graph::begins_as_saved_model(file.bytes);
        },
    .open = open_with<graph::parse_graph>,
};

extern constexpr FormatDriver kTfLiteDriver{
    .format = Format::kTfLite,
    .name = "tflite",
    .recognises = [](const FileHead& file) { return graph::begins_as_tflite(file.bytes); },
    .open = open_with<graph::parse_tflite>,
};

}  // namespace tensorkeep
