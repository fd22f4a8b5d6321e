#include "checkpoint/diagnosis.h"
#include "checkpoint/locate.h"
#include "checkpoint/source.h"
#include "checkpoint/write_plan.h"

// Temporary: each of these goes when its real definition lands.
namespace tensorkeep {
[[gnu::weak]] std::string write_v1(WritePlan) { throw UnsupportedError("not built yet"); }
[[gnu::weak]] std::string write_safetensors(WritePlan) { throw UnsupportedError("not built yet"); }
[[gnu::weak]] std::string write_npz(WritePlan) { throw UnsupportedError("not built yet"); }
[[gnu::weak]] std::unique_ptr<Source> open_safetensors(const std::shared_ptr<Storage>&, const std::string&) {
  throw UnsupportedError("not built yet");
}
[[gnu::weak]] std::string diagnose_file(Storage&, const std::string&) { return ""; }
[[gnu::weak]] Location locate(Storage& storage, std::string_view typed, const IoOptions&) {
  const std::string path(typed);
  return storage.status(path) ? Location{Format::kV1, path, {path}} : Location{Format::kV2, path};
}
}  // namespace tensorkeep
