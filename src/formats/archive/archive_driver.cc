#include <algorithm>

#include "engine/driver.h"
#include "formats/archive/member_storage.h"
#include "formats/common/format_limits.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

class ArchivedSource : public Source {
 public:
  ArchivedSource(std::shared_ptr<MemberStorage> members, std::unique_ptr<Source> inside)
      : members_(std::move(members)), inside_(std::move(inside)) {
    // What the archive inflates may itself be compressed or shared.
    std::uint64_t total = 0;
    for (const TensorInfo& tensor : inside_->catalogue().tensors()) {
      total += std::min(tensor.bytes, UINT64_MAX - total);
    }
    limits::require_modest_expansion(members_->outer_bytes(), total);
    members_->check_those_read_whole();
  }

  const format::Catalogue& catalogue() const override { return inside_->catalogue(); }
  const FileTable& files() const override { return inside_->files(); }
  const Annotations* annotations() const override { return inside_->annotations(); }
  std::vector<Problem> flaws() const override { return inside_->flaws(); }
  std::map<std::string, std::string> metadata() const override { return inside_->metadata(); }
  bool replaced() const override { return members_->replaced(); }

  bool has_outer_checksum(const format::Piece& piece) const override {
    const std::optional<std::uint32_t> member = member_of(piece.file);
    return inside_->has_outer_checksum(piece) || (member && members_->member(*member).is_checked());
  }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    inside_->read(reads, options, progress);
    // A checksum of the tensor's own needs no other bytes, and blames no other tensor.
    std::vector<MemberStorage::Use> uses;
    for (const PieceRead& read : reads) {
      const bool is_checked = read.piece->checksums.whole || inside_->has_outer_checksum(*read.piece);
      const bool is_wanted = !is_checked && (read.region.empty() || options.verify_partial_reads);
      if (const std::optional<std::uint32_t> member = is_wanted ? member_of(read.piece->file) : std::nullopt) {
        uses.push_back({*member, read.tensor->name});
      }
    }
    members_->check(std::move(uses), options.io, progress);
  }

 private:
  /// The file may be a member of a member, as the storages of a PyTorch file are.
  std::optional<std::uint32_t> member_of(std::uint32_t file) const {
    for (std::string path = files().path(file); path.size() > 1; path = folder_of(path)) {
      if (const std::optional<std::uint32_t> member = members_->find(path)) {
        return member;
      }
    }
    return std::nullopt;
  }

  std::shared_ptr<MemberStorage> members_;
  std::unique_ptr<Source> inside_;
};

/// torch.export and torch.package write zip archives whose weights are not the PyTorch files in them.
void refuse_pytorch_packages(const MemberStorage& members, const MemberStorage::Added& added) {
  for (const std::uint32_t member : added) {
    const std::string& name = members.member(member).name;
    if (name.ends_with("/archive_format") || name.ends_with("/.data/extern_modules") ||
        name.ends_with("serialized_exported_program.json")) {
      throw UnsupportedError(
          "it is a program from torch.export or torch.package, which tensorkeep does not read; load "
          "it with PyTorch, and save its state_dict with torch.save");
    }
  }
}

void add_archive(MemberStorage& members, const std::string& path) {
  const std::string head = members.read_outer_head(path);
  if (begins_as_zip(head)) {
    refuse_pytorch_packages(members, members.add_zip(path));
  } else if (begins_as_gzip(head)) {
    members.add_gzip(path);
  } else {
    members.add_tar(path);
  }
}

bool is_archive(const FileHead& file) {
  return begins_as_zip(file.bytes) || begins_as_gzip(file.bytes) || begins_as_tar(file.bytes);
}

std::unique_ptr<Source> open_archive(const std::shared_ptr<Storage>& storage, const std::string& path,
                                     const ContentsOpener& open_inside) {
  const auto members = std::make_shared<MemberStorage>(storage);
  try {
    add_archive(*members, path);
    return std::make_unique<ArchivedSource>(members, open_inside(members));
  } catch (const Error& error) {
    rethrow_about_member(path, "", error);
  }
}

}  // namespace

extern constexpr FormatDriver kArchiveDriver{
    .format = Format::kArchive,
    .name = "archive",
    .recognises = is_archive,
    .open_archive = open_archive,
    .is_last_resort = [](std::string_view /*path*/) { return true; },
};

}  // namespace tensorkeep
