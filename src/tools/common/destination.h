#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/table.h"
#include "tensorkeep/options.h"
#include "tensorkeep/reader.h"

/// The rules that every tool that writes a checkpoint keeps to.
namespace tensorkeep {

/// The format to write at `path`: safetensors or npz if it ends that way, otherwise `asked` or else V2.
/// Throws InvalidArgumentError if the ending contradicts `asked` or, with nothing asked, is that of another kind of
/// file.
Format destination_format(std::string_view path, std::optional<Format> asked = std::nullopt);

/// Warns if destination_format gives V2 for a name that is taken for a PyTorch file. Such a name cannot be refused,
/// since programs already save under it.
void warn_of_misleading_ending(std::string_view path, std::optional<Format> asked, const IoOptions& io);

/// Throws unless a tool may write a checkpoint of `format` at `path`: InvalidArgumentError if `path` is a folder, or if
/// the write would replace or remove a file of one of `sources`, however either is spelled; and without `force`, an
/// IoError with EEXIST if it would replace or remove any file at all.
void check_destination(const std::string& path, Format format, std::span<const Reader> sources, bool force,
                       const IoOptions& io);

}  // namespace tensorkeep
