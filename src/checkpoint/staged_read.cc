#include "checkpoint/staged_read.h"

#include <fmt/core.h>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/read/download_stage.h"

namespace tensorkeep {

std::shared_ptr<DownloadStage> stage_of(const Reader& reader) {
  return OpenCheckpoint::of(reader).source().files().stage();
}

std::shared_ptr<DownloadStage> stage_reads(const Reader& reader, std::span<const ReadRequest> requests) {
  std::shared_ptr<DownloadStage> stage = stage_of(reader);
  if (!stage) {
    return stage;
  }
  reader.check(requests);
  if (const std::uint64_t overflow = stage->take_overflow()) {
    warn(OpenCheckpoint::of(reader).options().io,
         fmt::format("{}: {} of it fit neither in memory nor on the local disk, and are downloaded twice: to be "
                     "checked, and to be used; set TMPDIR to a folder with more room",
                     reader.path(), size_text(overflow)));
  }
  return stage;
}

}  // namespace tensorkeep
