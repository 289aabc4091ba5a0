// The messages that wait for a receive. They are searched in order while that is quick. A receive
// that would have to go far gets a hash index for its pattern, or, if there are too many patterns,
// uses a tree that serves them all. Both last until the queue is empty.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/list.hpp"
#include "tag/keyed_queues.hpp"
#include "tag/match_tree.hpp"

namespace keel::detail {

/// Enough hash indexes for MPI: with and without a source, with and without a tag.
inline constexpr std::size_t most_indexes = 4;

/// Its fields have values only while it is in the queue.
struct UnexpectedEntry : ListHook<UnexpectedEntry> {
  Tag tag;
  Endpoint source;
  WorkerKey source_worker;
  std::array<QueueLink<UnexpectedEntry>, most_indexes + 1> links;  // the last is the tree's
  std::uint64_t sequence;                                          // while it is in the tree

  [[nodiscard]] bool is_accepted_by(const MatchKey& key) const noexcept {
    return key.accepts(tag, source, source_worker);
  }
  [[nodiscard]] TernaryBits bits() const noexcept {
    return TernaryBits::of_message(tag, source, source_worker);
  }
};

/// No call can fail or lose an entry. Without memory for an index, a search scans.
class UnexpectedQueue {
 public:
  explicit UnexpectedQueue(std::uint64_t salt) noexcept : hashed_(salt) {}

  void push(UnexpectedEntry& entry, Tag tag, Endpoint endpoint, WorkerKey worker) noexcept {
    entry.tag = tag;
    entry.source = endpoint;
    entry.source_worker = worker;
    all_.push_back(entry);
    if (is_indexed()) add_to_indexes(entry);
  }

  [[nodiscard]] bool empty() const noexcept { return is_empty(all_); }

  /// The oldest message that `key` accepts.
  [[nodiscard]] UnexpectedEntry* find(const MatchKey& key) noexcept {
    if (all_.empty()) return nullptr;
    return all_.front().is_accepted_by(key) ? &all_.front() : search(key);
  }

  void remove(UnexpectedEntry& entry) noexcept {
    entry.unlink();
    if (is_indexed()) remove_from_indexes(entry);
  }

  /// The work done in the tree. All other work is bounded for each call or for each entry.
  [[nodiscard]] std::uint64_t tree_steps() const noexcept { return tree_.steps(); }

 private:
  [[nodiscard]] bool is_indexed() const noexcept { return index_count_ != 0 || !tree_.empty(); }
  [[nodiscard]] MatchKey key_of(const UnexpectedEntry& entry, std::size_t index) const noexcept {
    return MatchKey::like(patterns_[index], entry.tag, entry.source, entry.source_worker);
  }
  UnexpectedEntry* search(const MatchKey& key) noexcept;
  bool try_indexing(const MatchKey& pattern) noexcept;
  void drop_hash_indexes() noexcept;
  void add_to_tree(UnexpectedEntry& entry) noexcept;
  void add_to_indexes(UnexpectedEntry& entry) noexcept;
  void remove_from_indexes(UnexpectedEntry& entry) noexcept;

  List<UnexpectedEntry> all_;
  std::size_t index_count_ = 0;
  std::array<MatchKey, most_indexes> patterns_{};
  KeyedQueues<UnexpectedEntry> hashed_;
  std::uint64_t next_sequence_ = 0;
  MatchTree<UnexpectedEntry> tree_;  // has all messages or none
};

}  // namespace keel::detail
