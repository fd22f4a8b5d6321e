#pragma once

#include <memory>
#include <string>

#include "tensorkeep/storage.h"

namespace tensorkeep::python {

/// A UrlResolver over the package `tensorkeep._stores`, and so over fsspec. Any thread may call it and use its result,
/// with or without the GIL.
std::shared_ptr<Storage> resolve_with_fsspec(const std::string& url);

}  // namespace tensorkeep::python
