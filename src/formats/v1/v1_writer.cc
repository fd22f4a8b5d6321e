#include "formats/v1/v1_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "codec/wire.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/parallel.h"
#include "core/text.h"
#include "formats/v1/tensor_slices_encoding.h"

namespace tensorkeep {
namespace {

/// A protobuf message must be smaller than 2 GiB. The rest is room for the entries that share a block with it.
constexpr std::uint64_t kV1PieceLimit = (std::uint64_t{1} << 31) - (std::uint64_t{1} << 20);

struct V1Piece {
  const WriteItem* item = nullptr;
  const format::ValueField* field = nullptr;
  /// With an extent for each axis, also if it is the whole tensor.
  Slice slice{};
  std::string key{};
};

const format::ValueField& v1_field_for(const WriteItem& item) {
  const format::ValueField* field = format::value_field(item.dtype());
  if (field == nullptr) {
    throw UnsupportedError(
        fmt::format("tensor {}: V1 cannot hold {}; save it as V2", quote(item.name()), dtype_name(item.dtype())));
  }
  return *field;
}

std::uint64_t measure_v1_values(const WriteItem& item, const format::ValueField& field) {
  if (field.coding == format::ValueField::Coding::kFixed) {
    return item.bytes();
  }
  std::uint64_t size = 0;
  item.for_each_batch(
      [&](const void* elements, std::int64_t count) { size += format::v1_values_size(field, elements, count); });
  return size;
}

/// Replaces numbers that do not fit one piece by slices that do. Only those that might not fit are measured.
void split_oversized_items(std::vector<WriteItem>& items, std::uint64_t limit) {
  std::vector<WriteItem> fitting;
  fitting.reserve(items.size());
  for (WriteItem& item : items) {
    const format::ValueField& field = v1_field_for(item);
    const std::uint64_t widest = field.coding == format::ValueField::Coding::kFixed ? element_size(item.dtype()) : 10;
    const auto surely_fit = static_cast<std::int64_t>(limit / widest);
    if (holds_strings(item.dtype()) || element_count(item.shape()) <= surely_fit ||
        measure_v1_values(item, field) <= limit) {
      fitting.push_back(std::move(item));
      continue;
    }
    // Half the limit, because TensorFlow holds a piece twice while it parses it.
    const Tiling tiles(item.shape(), surely_fit / 2);
    for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
      fitting.push_back(item.part(tiles[tile]));
      fitting.back().set_shard(item.shard());
    }
  }
  items = std::move(fitting);
}

std::string list_v1_pieces(std::span<const V1Piece> pieces) {
  std::map<std::string_view, TensorInfo> by_name;
  for (const V1Piece& piece : pieces) {
    const WriteItem& item = *piece.item;
    by_name.try_emplace(item.name(), TensorInfo{item.name(), item.dtype(), item.full_shape()})
        .first->second.slices.push_back(piece.slice);
  }
  std::vector<TensorInfo> tensors;
  tensors.reserve(by_name.size());
  for (auto& [name, tensor] : by_name) {
    tensors.push_back(std::move(tensor));
  }
  std::string listing = format::encode_v1_listing(tensors);
  if (listing.size() > limits::kIndexBytes) {
    throw UnsupportedError(fmt::format("the list of tensors takes {}, past the limit of {}; use more shards",
                                       size_text(listing.size()), size_text(limits::kIndexBytes)));
  }
  return listing;
}

void add_v1_piece(format::TableBuilder& table, const V1Piece& piece, std::uint64_t limit, Progress& progress) {
  const WriteItem& item = *piece.item;
  const std::uint64_t size = measure_v1_values(item, *piece.field);
  if (size > limit) {
    throw UnsupportedError(
        fmt::format("tensor {}: its {} are more than V1 holds in one piece; save it in slices or as V2",
                    quote(item.name()), size_text(size)));
  }
  const std::string head = format::encode_v1_piece_head(item.name(), piece.slice, *piece.field, size);
  table.add(piece.key, head.size() + size, [&](const format::TableBuilder::Sink& sink) {
    sink(head);
    std::uint64_t written = 0;
    const auto counting_sink = [&](std::string_view bytes) {
      written += bytes.size();
      sink(bytes);
    };
    const std::uint64_t element_bytes = item.bytes() / std::max<std::int64_t>(element_count(item.shape()), 1);
    item.for_each_batch([&](const void* elements, std::int64_t count) {
      format::encode_v1_values(*piece.field, elements, count, counting_sink);
      progress.advance(count * element_bytes);
    });
    if (written != size) {
      throw InvalidArgumentError(fmt::format("tensor {}: its values changed while it was saved", quote(item.name())));
    }
  });
}

void write_v1_file(const WritePlan& plan, Staging& staging, int shard, std::span<const WriteItem* const> items,
                   std::uint64_t limit, Progress& progress) {
  std::vector<V1Piece> pieces;
  pieces.reserve(items.size());
  for (const WriteItem* item : items) {
    Slice slice = item->slice().empty() ? Slice(item->shape().size()) : item->slice();
    std::string key = format::slice_key(item->name(), slice);
    pieces.push_back({item, &v1_field_for(*item), std::move(slice), std::move(key)});
  }
  const std::unique_ptr<WritableFile> file = staging.create(shard, 0);
  std::uint64_t offset = 0;
  format::TableBuilder table([&](std::string_view bytes) {
    file->write(offset, bytes);
    offset += bytes.size();
  });
  with_context([&] { return plan.path; },
               [&] {
                 table.add("", list_v1_pieces(pieces));
                 std::ranges::sort(pieces, {}, &V1Piece::key);
                 for (const V1Piece& piece : pieces) {
                   add_v1_piece(table, piece, limit, progress);
                 }
               });
  table.finish();
  file->close();
}

}  // namespace

std::string write_v1_within(WritePlan plan, Staging& staging, std::uint64_t piece_limit) {
  const bool asks_for_shards = plan.options.shards != 0 || std::ranges::any_of(plan.items, [](const WriteItem& item) {
                                 return item.shard() != WriteItem::kAnyShard;
                               });
  with_context([&] { return plan.path; }, [&] { split_oversized_items(plan.items, piece_limit); });
  std::vector<std::vector<const WriteItem*>> shards(assign_shards(plan, true));
  std::uint64_t total = 0;
  for (const WriteItem& item : plan.items) {
    shards[item.shard()].push_back(&item);
    total += item.bytes();
  }
  Progress progress(plan.options.io, total);
  staging.begin(asks_for_shards || shards.size() > 1 ? static_cast<int>(shards.size()) : 0);
  parallel_for(shards.size(), thread_count(plan.options.io.threads), [&](std::size_t shard, Scratch&) {
    write_v1_file(plan, staging, static_cast<int>(shard), shards[shard], piece_limit, progress);
  });
  return staging.publish(nullptr);
}

std::string write_v1(WritePlan plan, Staging& staging) {
  return write_v1_within(std::move(plan), staging, kV1PieceLimit);
}

}  // namespace tensorkeep
