#include "storage/pending_file.h"

#include <fmt/core.h>

#include <random>

#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

constexpr std::size_t kPendingDigits = 16;

}  // namespace

std::string pending_path(const std::string& path) {
  std::random_device random;
  return fmt::format("{}{}{:08x}{:08x}", path, kPendingInfix, random(), random());
}

std::string_view pending_target(std::string_view name) {
  const std::size_t infix = name.rfind(kPendingInfix);
  if (infix == std::string_view::npos) {
    return {};
  }
  const std::string_view digits = name.substr(infix + kPendingInfix.size());
  const bool is_ours =
      digits.size() == kPendingDigits && digits.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return is_ours ? name.substr(0, infix) : std::string_view();
}

PendingFile::PendingFile(Storage& storage, std::string path, std::uint64_t size, bool durable)
    : storage_(storage),
      path_(std::move(path)),
      temporary_path_(storage.traits().is_file_system ? pending_path(path_) : ""),
      durable_(durable),
      file_(storage.create(temporary_path_.empty() ? path_ : temporary_path_, size, durable)) {}

PendingFile::~PendingFile() {
  file_.reset();
  if (!temporary_path_.empty()) {
    remove_quietly(storage_, temporary_path_);
  }
}

void PendingFile::finish() {
  if (file_ && !temporary_path_.empty()) {
    file_->close();
    file_.reset();
  }
}

void PendingFile::publish() {
  if (temporary_path_.empty()) {
    file_->close();
    return;
  }
  finish();
  storage_.rename(temporary_path_, path_);
  temporary_path_.clear();
  if (durable_) {
    storage_.sync_folder(folder_of(path_));
  }
}

void publish_file(Storage& storage, const std::string& path, std::string_view contents, bool durable) {
  PendingFile pending(storage, path, contents.size(), durable);
  storage.copy_permissions(path, pending.path());
  pending.file().write(0, contents);
  pending.publish();
}

}  // namespace tensorkeep
