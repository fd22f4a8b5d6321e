#include "formats/archive/member_storage.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "codec/checksums.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/format_limits.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// The path of a member below its archive. It is only ever a key, so ".." needs no care.
std::string member_path(const std::string& archive, std::string name) {
  std::ranges::replace(name, '\\', '/');
  std::string path = archive;
  for (const std::string_view step : split_at(name, '/')) {
    if (!step.empty() && step != ".") {
      path.append("/").append(step);
    }
  }
  return path;
}

[[noreturn]] void throw_archive_is_read_only(const std::string& path) {
  throw UnsupportedError(fmt::format("{}: tensorkeep does not change what is in an archive", path));
}

}  // namespace

class MemberStorage::MemberFile final : public ReadableFile {
 public:
  /// `ledger` is null if nothing is to be recorded. `id` tells the member from all others.
  MemberFile(const MemberStorage& storage, const Member& member, std::uint64_t id, CrcLedger* ledger)
      : member_(member),
        id_(id),
        ledger_(ledger),
        inflater_(storage.inflater_),
        outer_(storage.containers_.open(member.container)),
        status_(outer_->status()) {
    status_.size = member.size;
  }

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    out = out.first(std::min<std::uint64_t>(out.size(), member_.size - std::min(offset, member_.size)));
    if (out.empty()) {
      return 0;
    }
    if (member_.gzip) {
      out = out.first(inflater_.read(*outer_, *member_.gzip, member_.offset + offset, out));
    } else if (!member_.is_deflated) {
      out = out.first(outer_->read(member_.offset + offset, out));
    } else if (inflater_.read(*outer_, {id_, member_.offset, member_.stored_size}, offset, out) < out.size()) {
      throw CorruptError("it inflates to less than the archive's directory says, so the file is damaged");
    }
    if (ledger_ != nullptr) {
      ledger_->record(offset, {out.data(), out.size()});
    }
    return out.size();
  }

  std::shared_ptr<const char> map() const override { return member_.is_whole_file ? outer_->map() : nullptr; }

 private:
  const Member& member_;
  std::uint64_t id_;
  CrcLedger* ledger_;
  Inflater& inflater_;
  std::shared_ptr<const ReadableFile> outer_;
  FileStatus status_;
};

MemberStorage::MemberStorage(const std::shared_ptr<Storage>& outer)
    : containers_(outer, [this](std::uint32_t container) { return container_paths_.at(container); }),
      inflater_(outer->traits().request_bytes) {}

MemberStorage::Member MemberStorage::add_container(const std::string& path) {
  Member whole{{base_name(path)}, path};
  const auto known = container_numbers_.try_emplace(path, container_paths_.size());
  whole.container = known.first->second;
  if (known.second) {
    container_paths_.push_back(path);
  }
  whole.size = whole.stored_size = containers_.open(whole.container)->status().size;
  outer_bytes_ += known.second ? whole.size : 0;
  return whole;
}

std::uint32_t MemberStorage::add_member(Member member) {
  const auto number = static_cast<std::uint32_t>(members_.size());
  // Of two members with one name the later counts, as for every tool that unpacks. The earlier stays within reach.
  if (const auto [entry, is_new] = numbers_.try_emplace(member.path, number); !is_new) {
    const std::uint32_t earlier = std::exchange(entry->second, number);
    while (!numbers_.try_emplace(members_[earlier].path += fmt::format("#{}", earlier), earlier).second) {
    }
  }
  ledgers_.emplace_back(member.size);
  members_.push_back(std::move(member));
  return number;
}

MemberStorage::Added MemberStorage::add_entries(const Member& container, std::vector<ArchiveEntry> entries) {
  Added added;
  for (ArchiveEntry& entry : entries) {
    std::string path = member_path(container.path, entry.name);
    if (!is_macos_attributes(entry.name) && path != container.path) {
      added.push_back(add_member({std::move(entry), std::move(path), container.container, false, container.gzip}));
    }
  }
  return added;
}

std::uint32_t MemberStorage::add_file(const std::string& path) {
  if (const std::optional<std::uint32_t> known = find(path)) {
    return *known;
  }
  Member whole = add_container(path);
  whole.is_whole_file = true;
  return add_member(std::move(whole));
}

MemberStorage::Added MemberStorage::add_zip(const std::string& path) {
  const Member whole = add_container(path);
  return add_entries(whole, read_zip_directory(*containers_.open(whole.container)));
}

MemberStorage::Added MemberStorage::add_tar(const std::string& path) {
  const Member whole = add_container(path);
  return add_entries(whole, read_tar_directory(*containers_.open(whole.container)));
}

MemberStorage::Added MemberStorage::add_gzip(const std::string& path) {
  Member inflated = add_container(path);
  // The streams of zip members go by the members' numbers, which are smaller.
  inflated.gzip = {(std::uint64_t{1} << 32U) + inflated.container, 0, inflated.stored_size, /*is_gzip=*/true};
  const std::shared_ptr<const ReadableFile> file = containers_.open(inflated.container);
  std::string block(format::kChunkBytes, '\0');
  inflated.size = 0;
  for (std::size_t got = block.size(); got == block.size(); inflated.size += got) {
    limits::require_modest_expansion(inflated.stored_size, inflated.size);
    got = inflater_.read(*file, *inflated.gzip, inflated.size, block);
  }
  const MemberFile contents(*this, inflated, 0, nullptr);
  if (begins_as_tar(read_file_head(contents))) {
    return add_entries(inflated, read_tar_directory(contents));
  }
  const std::string name =
      inflated.name.ends_with(".gz") ? inflated.name.substr(0, inflated.name.size() - 3) : inflated.name;
  return add_entries(inflated, {{name, 0, inflated.size, inflated.size}});
}

std::string MemberStorage::read_outer_head(const std::string& path) {
  return read_file_head(*containers_.open(add_container(path).container));
}

std::optional<std::uint32_t> MemberStorage::find(const std::string& path) const {
  const auto found = numbers_.find(path);
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

std::shared_ptr<const ReadableFile> MemberStorage::open_member(std::uint32_t number) const {
  return open_file(number, /*is_recorded=*/true);
}

std::unique_ptr<ReadableFile> MemberStorage::open_file(std::uint32_t number, bool is_recorded) const {
  const Member& opened = member(number);
  if (opened.defect) {
    with_context([&] { return opened.path; }, [&] { std::rethrow_exception(opened.defect); });
  }
  return std::make_unique<MemberFile>(*this, opened, number, is_recorded && opened.crc ? &ledgers_[number] : nullptr);
}

std::string MemberStorage::read_whole(std::uint32_t number, std::uint64_t limit) const {
  std::string bytes = parse_member(*this, number, [&](const ReadableFile& file) {
    if (file.status().size > limit) {
      throw UnsupportedError(fmt::format("its {} bytes are past the limit of {}", file.status().size, limit));
    }
    return read_range(file, 0, file.status().size);
  });
  check(number);
  return bytes;
}

void MemberStorage::check(std::vector<Use> uses, const IoOptions& io, Progress& progress) const {
  std::erase_if(uses, [&](const Use& use) { return !member(use.member).crc; });
  std::ranges::stable_sort(uses, {}, &Use::member);
  const auto is_repeat = [](const Use& first, const Use& second) { return first.member == second.member; };
  uses.erase(std::unique(uses.begin(), uses.end(), is_repeat), uses.end());
  // After a whole read nothing is left to fetch, and then no thread is worth starting.
  std::vector<Use> incomplete;
  for (const Use& use : uses) {
    if (ledgers_[use.member].balance().gaps.empty()) {
      check_member(use, 1, progress);
    } else {
      incomplete.push_back(use);
    }
  }
  const int threads = request_threads(io, traits());
  if (incomplete.size() == 1) {
    check_member(incomplete[0], threads, progress);
  } else {
    parallel_for(incomplete.size(), threads,
                 [&](std::size_t at, Scratch&) { check_member(incomplete[at], 1, progress); });
  }
}

void MemberStorage::check(std::uint32_t number) const {
  const IoOptions io{.threads = 1};
  Progress silent(io, 0);
  check({{number}}, io, silent);
}

void MemberStorage::check_those_read_whole() const {
  for (std::uint32_t number = 0; number < members_.size(); ++number) {
    if (member(number).size > 0 && ledgers_[number].balance().gaps.empty()) {
      check(number);
    }
  }
}

void MemberStorage::check_member(const Use& use, int threads, Progress& progress) const {
  const Member& checked = member(use.member);
  CrcLedger& ledger = ledgers_[use.member];
  const CrcLedger::Balance balance = ledger.balance();
  const std::uint64_t request = std::max<std::uint64_t>(traits().request_bytes, format::kChunkBytes);
  std::vector<CrcLedger::Range> requests;
  for (const auto& [offset, size] : balance.gaps) {
    for (std::uint64_t done = 0; done < size; done += request) {
      requests.push_back({offset + done, std::min(request, size - done)});
    }
  }
  std::atomic<std::uint32_t> sum = balance.sum;
  try {
    const std::unique_ptr<ReadableFile> file =
        requests.empty() ? nullptr : open_file(use.member, /*is_recorded=*/false);
    const bool is_quick = checked.is_deflated || requests.size() <= 2;
    parallel_for(requests.size(), is_quick ? 1 : threads, [&](std::size_t index, Scratch& scratch) {
      const std::span<char> bytes = scratch.take(requests[index].size).first(requests[index].size);
      read_exactly(*file, requests[index].offset, bytes);
      sum ^= ledger.record(requests[index].offset, {bytes.data(), bytes.size()});
      progress.advance(0);
    });
    if (sum != checked.crc) {
      throw CorruptError(
          fmt::format("the member's {} bytes fail their checksum, so the file is damaged", checked.size));
    }
  } catch (const Error& error) {
    rethrow_about_member(checked.path, use.tensor, error);
  }
}

std::optional<FileStatus> MemberStorage::status(const std::string& path) {
  if (const std::optional<std::uint32_t> number = find(path)) {
    FileStatus status = containers_.open(member(*number).container)->status();
    status.size = member(*number).size;
    return status;
  }
  const std::string inside = join_path(path, "");
  const auto next = numbers_.lower_bound(inside);
  const bool has_members =
      container_numbers_.contains(path) || (next != numbers_.end() && next->first.starts_with(inside));
  return has_members ? std::optional(FileStatus{.is_folder = true}) : std::nullopt;
}

std::vector<std::string> MemberStorage::list(const std::string& folder) {
  const std::string inside = join_path(folder, "");
  std::vector<std::string> names;
  for (auto next = numbers_.lower_bound(inside); next != numbers_.end() && next->first.starts_with(inside); ++next) {
    std::string name = next->first.substr(inside.size(), next->first.find('/', inside.size()) - inside.size());
    if (names.empty() || names.back() != name) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

std::unique_ptr<ReadableFile> MemberStorage::open(const std::string& path) {
  const std::optional<std::uint32_t> number = find(path);
  if (!number) {
    throw NotFoundError(fmt::format("{}: the archive has no such file", path));
  }
  return open_file(*number, /*is_recorded=*/true);
}

std::unique_ptr<WritableFile> MemberStorage::create(const std::string& path, std::uint64_t /*size*/, bool /*durable*/) {
  throw_archive_is_read_only(path);
}

void MemberStorage::remove(const std::string& path) { throw_archive_is_read_only(path); }

std::string MemberStorage::canonical(const std::string& path) {
  const std::optional<std::uint32_t> number = find(path);
  return number ? outer().canonical(container_paths_[member(*number).container]) : path;
}

void rethrow_about_member(const std::string& path, std::string_view tensor, const Error& error) {
  const std::string named = Error(path).what();
  std::string_view cause = error.what();
  if (cause.starts_with(named + "/")) {
    rethrow_as(error, cause);
  }
  if (cause.starts_with(named + ": ")) {
    cause.remove_prefix(named.size() + 2);
  }
  rethrow_as(error,
             fmt::format("{}: {}{}", named, tensor.empty() ? "" : fmt::format("tensor {}: ", quote(tensor)), cause));
}

}  // namespace tensorkeep
