#include "tensorkeep/listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <array>
#include <map>
#include <memory>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "tools/common/description.h"
#include "tools/common/tile_scan.h"
#include "tools/common/tool_input.h"
#include "tools/inspect/statistics.h"

namespace tensorkeep {
namespace {

/// These calls of OpenSSL have no global state for `fork` or `exit` to break, and a static link takes little else with
/// them. Its newer interface, EVP, would bring locks and some megabytes.
class Sha256 {
 public:
  Sha256() { SHA256_Init(&context_); }

  void add(const void* bytes, std::size_t size) { SHA256_Update(&context_, bytes, size); }

  std::string finish() {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    SHA256_Final(digest.data(), &context_);
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  SHA256_CTX context_{};
};

void hash_tile(Sha256& hash, const Tile& tile) {
  const TensorView& values = tile.values[0];
  if (!holds_strings(values.dtype)) {
    hash.add(values.data, tile.count * element_size(values.dtype));
    return;
  }
  for (const std::string& text : std::span(static_cast<const std::string*>(values.data), tile.count)) {
    const std::uint64_t length = text.size();
    hash.add(&length, sizeof length);
    hash.add(text.data(), text.size());
  }
}

std::vector<std::string> compute_digests(const Listing& listing, const IoOptions& io) {
  std::vector<std::string> digests(listing.tensors.size());
  std::vector<std::unique_ptr<Sha256>> running(listing.tensors.size());
  TileScan({&listing.checkpoint, 1}, listing.tensors, io).visit_in_order([&](const Tile& tile) {
    const TensorInfo& tensor = *listing.tensors[tile.tensor];
    if (tensor.dtype == DType::kVariant) {
      return;
    }
    std::unique_ptr<Sha256>& hash = running[tile.tensor];
    if (!hash) {
      hash = std::make_unique<Sha256>();
    }
    hash_tile(*hash, tile);
    if (tile.first + static_cast<std::int64_t>(tile.count) == element_count(tensor.shape)) {
      digests[tile.tensor] = std::exchange(hash, nullptr)->finish();
    }
  });
  return digests;
}

void add_to_total(Total& total, const TensorInfo& tensor) {
  ++total.tensors;
  total.bytes += tensor.bytes;
  // An entry that is too damaged to read is still listed. It has no size, and its shape may be anything.
  total.elements += tensor.bytes == 0 ? 0 : element_count(tensor.shape);
}

/// A sound index says nothing of the data. Where looking is cheap, a listing should not pass for a clean bill of
/// health.
void warn_of_short_files(const Reader& reader, const IoOptions& io) {
  const Source& source = OpenCheckpoint::of(reader).source();
  for (std::size_t tensor = 0; tensor < reader.tensors().size(); ++tensor) {
    try {
      source.catalogue().pieces(tensor);
    } catch (const Error& error) {
      warn(io, fmt::format("not all of these tensors can be read; `tensorkeep verify` says which. The first is {}: {}",
                           quote(reader.tensors()[tensor].name), error.what()));
      return;
    }
  }
  Storage& storage = source.files().storage();
  if (!storage.traits().is_file_system) {
    return;
  }
  for (const auto& [file, size] : needed_file_sizes(reader)) {
    const std::string path = source.files().path(file);
    if (const std::optional<FileStatus> status = storage.status(path); !status || status->size < size) {
      const std::optional<ForeignFile> foreign = identify_foreign_file(storage, path);
      warn(io, fmt::format("{} is {}, so not all of these tensors can be read; `tensorkeep verify` says which", path,
                           !status   ? "missing"
                           : foreign ? foreign->what
                                     : "cut short"));
      return;
    }
  }
}

void add_roles(Listing& listing, const Description& description) {
  std::map<Role, Total> totals;
  for (const TensorInfo* tensor : listing.tensors) {
    const Role role = description.purpose(description.position_of(*tensor)).role;
    listing.roles.push_back(role_name(role));
    add_to_total(totals.try_emplace(role, Total{role_name(role)}).first->second, *tensor);
  }
  for (const auto& [role, total] : totals) {
    listing.by_role.push_back(total);
  }
}

void add_values(Listing& listing, const ListOptions& options) {
  if (options.statistics) {
    listing.statistics = compute_statistics(listing.checkpoint, listing.tensors, options.io);
  }
  if (options.sha256) {
    listing.sha256 = compute_digests(listing, options.io);
  }
}

}  // namespace

Listing list_tensors(std::string_view path, const ListOptions& options) {
  const NameFilter filter(options.include, options.exclude);
  Listing listing{open_for_tool(path, options.io)};
  const Reader& reader = listing.checkpoint;
  // Working out roles takes longer than reading an index, so a plain listing of plain names goes without.
  std::optional<Description> description;
  if (options.roles || !filter.keeps_all() || Description::may_have_names(reader)) {
    description.emplace(reader,
                        options.roles ? Description::DamagedGraph::kThrow : Description::DamagedGraph::kGoByKeys);
  }
  for (std::size_t tensor = 0; tensor < reader.tensors().size(); ++tensor) {
    if (!description || description->is_kept(filter, tensor)) {
      add_to_total(listing.total, *listing.tensors.emplace_back(&reader.tensors()[tensor]));
      if (description && description->has_names()) {
        listing.readable_names.push_back(description->name(tensor));
      }
    }
  }
  if (!options.statistics && !options.sha256) {
    warn_of_short_files(reader, options.io);
  }
  if (!description) {
    add_values(listing, options);
    return listing;
  }
  if (options.roles) {
    add_roles(listing, *description);
  }
  description->naming_errors([&] { add_values(listing, options); });
  return listing;
}

}  // namespace tensorkeep
