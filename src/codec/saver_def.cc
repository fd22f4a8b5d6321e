#include "tensorkeep/saver_def.h"

#include "codec/meta_graph.h"
#include "codec/wire.h"

namespace tensorkeep {

std::string train::SaverDef::serialize() const {
  std::string bytes;
  protozero::pbf_writer message(bytes);
  std::uint32_t number = 0;
  for (const std::string* name : {&filename_tensor_name, &save_tensor_name, &restore_op_name}) {
    if (++number; !name->empty()) {
      message.add_string(number, *name);
    }
  }
  if (max_to_keep != 0) {
    message.add_int32(4, max_to_keep);
  }
  if (sharded) {
    message.add_bool(5, true);
  }
  if (keep_checkpoint_every_n_hours != 0) {
    message.add_float(6, keep_checkpoint_every_n_hours);
  }
  if (version != 0) {
    message.add_enum(7, version);
  }
  return bytes;
}

train::SaverDef train::SaverDef::parse(std::string_view bytes) {
  SaverDef saver;
  format::for_each_field(bytes, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case format::bytes_field(1):
        saver.filename_tensor_name = message.get_string();
        break;
      case format::bytes_field(2):
        saver.save_tensor_name = message.get_string();
        break;
      case format::bytes_field(3):
        saver.restore_op_name = message.get_string();
        break;
      case format::varint_field(4):
        saver.max_to_keep = message.get_int32();
        break;
      case format::varint_field(5):
        saver.sharded = message.get_uint64() != 0;
        break;
      case format::fixed32_field(6):
        saver.keep_checkpoint_every_n_hours = message.get_float();
        break;
      case format::varint_field(7):
        saver.version = message.get_enum();
        break;
      default:
        message.skip();
    }
  });
  return saver;
}

std::optional<train::SaverDef> format::find_saver_def(std::string_view bytes) {
  std::optional<train::SaverDef> found;
  const auto search_graph = [&](std::string_view graph) {
    for_each_field(graph, [&](protozero::pbf_reader& message) {
      if (message.tag_and_type() == bytes_field(3) && !found) {
        found = train::SaverDef::parse(get_bytes(message));
      } else {
        message.skip();
      }
    });
  };
  // A SavedModel starts with its schema version, a number. A MetaGraphDef's first field is a message.
  if (!bytes.starts_with(static_cast<char>(varint_field(1)))) {
    search_graph(bytes);
    return found;
  }
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    if (message.tag_and_type() == bytes_field(2)) {
      search_graph(get_bytes(message));
    } else {
      message.skip();
    }
  });
  return found;
}

}  // namespace tensorkeep
