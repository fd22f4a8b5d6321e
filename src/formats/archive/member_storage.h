#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/parallel.h"
#include "engine/read/file_table.h"
#include "formats/archive/crc_ledger.h"
#include "formats/archive/directories.h"
#include "formats/archive/inflater.h"

namespace tensorkeep {

/// A read-only Storage that has just the files which were added to it: whole files of an outer storage, and the members
/// of archives there. An archive shows as a folder, so `a.zip/b/c` is the member `b/c`. No path leads anywhere else,
/// whatever a file may say.
///
/// One thread adds the files. After that, any number may use it. Files opened from it must not outlive it.
class MemberStorage final : public Storage {
 public:
  struct Member : ArchiveEntry {
    std::string path{};
    /// The number of the outer file that holds it.
    std::uint32_t container = 0;
    bool is_whole_file = false;
    /// If it lies within a gzip stream, that stream. `offset` then counts inflated bytes.
    std::optional<DeflateStream> gzip{};

    /// A gzip stream's checksum is checked as the archive is added, and a member's own by `check`.
    bool is_checked() const { return crc || gzip; }
  };

  /// The numbers of the members that one call added.
  using Added = std::vector<std::uint32_t>;

  explicit MemberStorage(const std::shared_ptr<Storage>& outer);

  /// Each of these throws errors that may not name the file.
  std::uint32_t add_file(const std::string& path);
  Added add_zip(const std::string& path);
  Added add_tar(const std::string& path);
  /// A tar archive, or one file, within gzip. All of it is inflated once, to learn where things are.
  Added add_gzip(const std::string& path);

  /// As read_file_head, for a file of the outer storage that is about to be added.
  std::string read_outer_head(const std::string& path);

  Storage& outer() const { return containers_.storage(); }

  const Member& member(std::uint32_t number) const { return members_.at(number); }
  std::optional<std::uint32_t> find(const std::string& path) const;

  /// What is read through the result counts towards the member's checksum, but is unchecked until `check`.
  std::shared_ptr<const ReadableFile> open_member(std::uint32_t number) const;

  /// The same, but unless `is_recorded`, what is read does not count, and `check` goes by other reads of those bytes.
  std::unique_ptr<ReadableFile> open_file(std::uint32_t number, bool is_recorded) const;

  /// Says that the archive's writer left out the checksum of this member.
  void drop_checksum(std::uint32_t number) { members_.at(number).crc.reset(); }

  /// All of a member, checked. Throws UnsupportedError if it is larger than `limit`.
  std::string read_whole(std::uint32_t number, std::uint64_t limit) const;

  /// A member that was read for the sake of a tensor, which errors then name. The name may be empty.
  struct Use {
    std::uint32_t member;
    std::string_view tensor{};
  };

  /// Throws CorruptError unless these members have their stored checksums, as they were last read. It fetches the
  /// parts that nobody has read.
  void check(std::vector<Use> uses, const IoOptions& io, Progress& progress) const;
  void check(std::uint32_t number) const;

  /// Checks the members that need nothing more to be fetched.
  void check_those_read_whole() const;

  /// The size of the outer files.
  std::uint64_t outer_bytes() const { return outer_bytes_; }

  /// Whether any of the outer files has been replaced or removed.
  bool replaced() const { return containers_.any_replaced(); }

  StorageTraits traits() const override { return containers_.storage().traits(); }
  std::optional<FileStatus> status(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::unique_ptr<ReadableFile> open(const std::string& path) override;
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override;
  void remove(const std::string& path) override;
  /// For a member, that of its outer file, since replacing that file is what would destroy it.
  std::string canonical(const std::string& path) override;

 private:
  class MemberFile;

  /// Returns the whole outer file as a member that has not been added.
  Member add_container(const std::string& path);
  Added add_entries(const Member& container, std::vector<ArchiveEntry> entries);
  std::uint32_t add_member(Member member);
  void check_member(const Use& use, int threads, Progress& progress) const;

  std::vector<std::string> container_paths_;
  std::map<std::string, std::uint32_t> container_numbers_;
  FileTable containers_;
  std::uint64_t outer_bytes_ = 0;
  std::deque<Member> members_;
  /// One for each member.
  mutable std::deque<CrcLedger> ledgers_;
  std::map<std::string, std::uint32_t> numbers_;
  mutable Inflater inflater_;
};

/// Throws `error` again, naming the file unless it names it or a member of it already, and the tensor unless empty.
[[noreturn]] void rethrow_about_member(const std::string& path, std::string_view tensor, const Error& error);

/// Runs `parse` on the member `number`, and makes its errors name that member.
template <typename Parse>
auto parse_member(const MemberStorage& members, std::uint32_t number, const Parse& parse) {
  try {
    return parse(*members.open_member(number));
  } catch (const Error& error) {
    rethrow_about_member(members.member(number).path, "", error);
  }
}

}  // namespace tensorkeep
