#include "engine/read/file_signatures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <string_view>
#include <utility>

#include "codec/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

constexpr std::uint64_t kSniffedBytes = 4096;

constexpr std::string_view kUnpackFirst = "unpack it and open what is inside";
constexpr std::string_view kOpenByItself = "give it a name of its own, and open it by that";
constexpr std::string_view kSaveAsArrays =
    "load it with the library that wrote it, and pass its arrays to tensorkeep.save";
constexpr std::string_view kFindTheOriginal = "look for the checkpoint or SavedModel that it was made from";

/// The bytes of a string literal, NULs included.
template <std::size_t Size>
constexpr std::string_view magic_bytes(const char (&literal)[Size]) {
  return {literal, Size - 1};
}

struct FileSignature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view what;
  std::string_view next_step;
};

constexpr auto kFileSignatures = std::to_array<FileSignature>({
    {0, "/annex/objects/", "a git-annex pointer, not the file itself", "run `git annex get` on it"},
    {0, "GGUF", "a GGUF model", kFindTheOriginal},
    {0, "lmgg", "a GGML model", kFindTheOriginal},
    {0, "tjgg", "a GGML model", kFindTheOriginal},
    {4, "ET12", "an ExecuTorch program", kFindTheOriginal},
    {4, "ORTM", "an ONNX Runtime model", kFindTheOriginal},
    {0, magic_bytes("\x12\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), "the parameters of an MXNet model", kSaveAsArrays},
    {4, "1AY&SY", "a bzip2 file", kUnpackFirst},
    {0, magic_bytes("\xfd\x37zXZ\0"), "an xz file", kUnpackFirst},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard file", kUnpackFirst},
    {0, "7z\xbc\xaf\x27\x1c", "a 7-Zip archive", kUnpackFirst},
    {0, "Rar!\x1a\x07", "a RAR archive", kUnpackFirst},
    {0, magic_bytes("\0\x05\x16\x07\0\x02\0\0"), "the attributes that macOS keeps beside a copied file",
     "open the file whose name lacks the leading '._'"},
});

/// These can be opened, so they are foreign only where they have the name of a V2 checkpoint's file or of a shard.
constexpr auto kMisplacedSignatures = std::to_array<FileSignature>({
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras writes for .h5", kOpenByItself},
    {0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", "a PyTorch file", kOpenByItself},
    {0, "\x93NUMPY", "a NumPy array", kOpenByItself},
    {4, "TFL3", "a TensorFlow Lite model", kOpenByItself},
    {0, "PK\x03\x04", "a zip archive", kOpenByItself},
    {0, "\x1f\x8b\x08", "a gzip file", kUnpackFirst},
    {257, "ustar", "a tar archive", kOpenByItself},
});

/// Kinds that have no magic number, by the ending of their names.
constexpr auto kNameEndings = std::to_array<FileSignature>({
    {0, ".caffemodel", "a Caffe model", kSaveAsArrays},
    {0, ".mlmodel", "a Core ML model", kFindTheOriginal},
    {0, ".msgpack", "a MessagePack file, as Flax writes", kSaveAsArrays},
    {0, ".ocdbt", "a part of an Orbax checkpoint", kSaveAsArrays},
    {0, ".pdiparams", "the parameters of a PaddlePaddle model", kSaveAsArrays},
    {0, ".weights", "probably the weights of a Darknet model", kSaveAsArrays},
});

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string read_head(const ReadableFile& file) {
  return read_range(file, 0, std::min(file.status().size, kSniffedBytes));
}

bool is_plain_text(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; });
}

std::optional<ForeignFile> identify_by_signature(std::span<const FileSignature> signatures, std::string_view head) {
  for (const FileSignature& signature : signatures) {
    if (head.size() > signature.offset && head.substr(signature.offset).starts_with(signature.bytes)) {
      return ForeignFile{std::string(signature.what), std::string(signature.next_step)};
    }
  }
  return std::nullopt;
}

std::optional<ForeignFile> identify_text(std::string_view head) {
  if (!is_plain_text(head)) {
    return std::nullopt;
  }
  std::string text(head);
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (mentions(text, "version https://git-lfs") || mentions(text, "\noid sha256:")) {
    return ForeignFile{"a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository"};
  }
  if (mentions(text, "<!doctype html") || mentions(text, "<html") || mentions(text, "<head") ||
      mentions(text, "<body")) {
    return ForeignFile{"an HTML page, which a server sent in place of the file",
                       "download it again from the direct (raw) link, logged in if need be"};
  }
  if (mentions(text, "<error>") || text.starts_with("{\"error\"") || text.starts_with("404") ||
      text.starts_with("not found") || text.starts_with("entry not found")) {
    return ForeignFile{"a server's error message", "check the link and your access, and download it again"};
  }
  return std::nullopt;
}

/// In binary data, several line feeds that all follow a carriage return are no accident.
std::optional<ForeignFile> identify_text_transfer(std::string_view head) {
  std::size_t line_ends = 0;
  for (std::size_t at = head.find("\r\n"); at != std::string_view::npos; at = head.find("\r\n", at + 1)) {
    ++line_ends;
  }
  if (line_ends < 2 || std::cmp_not_equal(line_ends, std::ranges::count(head, '\n')) || is_plain_text(head)) {
    return std::nullopt;
  }
  return ForeignFile{"a binary file whose line ends were converted to CRLF, as if it were text",
                     "copy it again in binary mode; in Git, mark it `binary` in .gitattributes"};
}

/// Models and weights of other libraries, whose first bytes tell little.
std::optional<ForeignFile> identify_other_model(std::string_view name, std::string_view head) {
  const bool is_pickle = head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (is_part_of_foreign_checkpoint(name) || (is_pickle && mentions(head, "torch.distributed.checkpoint"))) {
    return ForeignFile{"a part of a torch.distributed checkpoint",
                       "make one file of its folder with `python -m torch.distributed.checkpoint.format_utils "
                       "dcp_to_torch FOLDER model.pt`, and open that"};
  }
  if (is_pickle && !mentions(head.substr(0, 32), "\x8a\x0a\x6c\xfc\x9c\x46")) {
    return ForeignFile{"a Python pickle", std::string(kSaveAsArrays)};
  }
  // The version of its format, and then its producer or its graph.
  const bool begins_as_onnx =
      head.size() > 2 && head[0] == '\x08' && head[1] >= 2 && head[1] < 32 && (head[2] == '\x12' || head[2] == '\x3a');
  if (head.starts_with('\x08') && (begins_as_onnx || name.ends_with(".onnx"))) {
    return ForeignFile{"an ONNX model", std::string(kFindTheOriginal)};
  }
  if (is_plain_text(head) && (head.starts_with("node {") || head.starts_with("saved_model_schema_version"))) {
    return ForeignFile{"a graph in text form", "if its weights are constants, write it again with as_text=False"};
  }
  if (head.starts_with('{') && (mentions(head, "\"modelTopology\"") || mentions(head, "\"weightsManifest\""))) {
    return ForeignFile{"a TensorFlow.js model", std::string(kFindTheOriginal)};
  }
  const auto* named =
      std::ranges::find_if(kNameEndings, [&](const FileSignature& one) { return name.ends_with(one.bytes); });
  return named == kNameEndings.end()
             ? std::nullopt
             : std::optional(ForeignFile{std::string(named->what), std::string(named->next_step)});
}

/// Whether `path` is named like a data file of V2, which has no header.
bool holds_bare_data(std::string_view path) { return mentions(base_name(path), ".data-"); }

std::optional<ForeignFile> identify_head(const std::string& path, std::string_view head) {
  if (head.empty()) {
    return ForeignFile{"empty", "the disk may have been full, or the copy never began; copy it again", true};
  }
  const bool is_part = holds_bare_data(path) || path.ends_with(".index") || path.ends_with(".safetensors");
  for (const std::optional<ForeignFile>& found :
       {identify_by_signature(kFileSignatures, head),
        is_part ? identify_by_signature(kMisplacedSignatures, head) : std::nullopt, identify_text(head),
        identify_text_transfer(head)}) {
    if (found) {
      return found;
    }
  }
  // The rest could be the first numbers of a sound data file.
  if (holds_bare_data(path)) {
    return std::nullopt;
  }
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return ForeignFile{"zeros where its header should be, as after an unfinished download or a power loss",
                       "download it again", true};
  }
  if (std::optional<ForeignFile> model = identify_other_model(path, head)) {
    return model;
  }
  if (format::first_table_tag(head) == format::kV2IndexTag && !path.ends_with(".index")) {
    return ForeignFile{"the index of a V2 checkpoint under another name",
                       "call it P.index, where P.data-00000-of-00001 is its data file"};
  }
  return std::nullopt;
}

}  // namespace

std::optional<ForeignFile> identify_foreign_file(Storage& storage, const std::string& path) {
  try {
    return identify_head(base_name(path), read_head(*storage.open(path)));
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_part_of_foreign_checkpoint(std::string_view path) { return path.ends_with(".distcp"); }

std::string diagnose_file(Storage& storage, const std::string& path) {
  const std::optional<ForeignFile> found = identify_foreign_file(storage, path);
  return found ? fmt::format("it is {}; {}", found->what, found->next_step)
               : std::string(holds_bare_data(path) ? kVerifyHint : "");
}

}  // namespace tensorkeep
