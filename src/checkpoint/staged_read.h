#pragma once

#include <memory>
#include <span>

#include "tensorkeep/reader.h"

/// Filling variables from an object store so that a failure or damage leaves all of them as they were, with each byte
/// downloaded once.
namespace tensorkeep {

class DownloadStage;

/// On an object store, `reader` keeps all that it downloads for as long as the result lives. On a file system the
/// result is null.
std::shared_ptr<DownloadStage> stage_of(const Reader& reader);

/// On an object store, downloads and checks `requests`, so that reading them needs no network while the result lives.
/// It throws as Reader::check does, and warns if they do not all fit. On a file system it does nothing.
[[nodiscard]] std::shared_ptr<DownloadStage> stage_reads(const Reader& reader, std::span<const ReadRequest> requests);

/// Throws what Reader::read_many_into would before it reads anything.
void check_destinations(const Reader& reader, std::span<const ReadRequest> requests,
                        std::span<const MutableTensorView> outs);

}  // namespace tensorkeep
