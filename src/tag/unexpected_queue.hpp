// The messages that wait for a receive. They are searched in order while that is quick. A receive
// that would have to go far gets an index for its mask, which lasts until the queue is empty.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/list.hpp"
#include "tag/keyed_queues.hpp"

namespace keel::detail {

/// Enough for MPI: with and without a source, with and without a tag. More masks are scanned for.
inline constexpr std::size_t most_indexes = 4;

/// Its fields have values only while it is in the queue.
struct UnexpectedEntry : ListHook<UnexpectedEntry> {
  Tag tag;
  Endpoint source;
  std::array<QueueLink<UnexpectedEntry>, most_indexes> links;
};

class UnexpectedQueue {
 public:
  explicit UnexpectedQueue(std::uint64_t salt) noexcept : hashed_(salt) {}

  void push(UnexpectedEntry& entry, Tag tag, Endpoint source) {
    entry.tag = tag;
    entry.source = source;
    all_.push_back(entry);
    if (index_count_ != 0) add_to_indexes(entry);
  }

  [[nodiscard]] bool empty() const noexcept { return all_.empty(); }

  /// The oldest message that `key` accepts.
  [[nodiscard]] UnexpectedEntry* find(const MatchKey& key) {
    if (all_.empty()) return nullptr;
    return key.accepts(all_.front().tag, all_.front().source) ? &all_.front() : search(key);
  }

  void remove(UnexpectedEntry& entry) noexcept {
    entry.unlink();
    if (index_count_ != 0) remove_from_indexes(entry);
  }

 private:
  [[nodiscard]] MatchKey key_of(const UnexpectedEntry& entry, std::size_t index) const noexcept {
    return MatchKey::like(patterns_[index], entry.tag, entry.source);
  }
  UnexpectedEntry* search(const MatchKey& key);
  void add_to_indexes(UnexpectedEntry& entry);
  void remove_from_indexes(UnexpectedEntry& entry) noexcept;

  List<UnexpectedEntry> all_;
  std::size_t index_count_ = 0;
  std::array<MatchKey, most_indexes> patterns_{};
  KeyedQueues<UnexpectedEntry> hashed_;
};

}  // namespace keel::detail
