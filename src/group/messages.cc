#include "group/messages.h"

#include "codec/wire.h"

namespace tensorkeep {

std::string encode_texts(const std::vector<std::string>& texts) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const std::string& text : texts) {
    writer.add_bytes(1, text);
  }
  return message;
}

std::vector<std::string> decode_texts(std::string_view message, std::size_t least) {
  std::vector<std::string> texts;
  format::for_each_field(message, [&](protozero::pbf_reader& field) {
    if (field.tag_and_type() == format::bytes_field(1)) {
      texts.push_back(field.get_bytes());
    } else {
      field.skip();
    }
  });
  if (texts.size() < least) {
    throw CorruptError("a message between ranks is cut short");
  }
  return texts;
}

}  // namespace tensorkeep
