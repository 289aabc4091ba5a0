// The receives that wait for a message. They are searched in order while that is quick, and are
// indexed once a search has had to go far: in a hash table for the first few patterns, and in a
// tree for all others.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "tag/keyed_queues.hpp"
#include "tag/match_tree.hpp"

namespace keel::detail {

/// Its fields have values only while it is in the queue.
struct PostedEntry {
  /// It is in the list of recent entries, in the hash table or in the tree.
  enum class Place : std::uint8_t { recent, hashed, tree };

  PostedEntry() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the fields

  MatchKey key;
  std::array<QueueLink<PostedEntry>, 1> links;
  std::uint64_t sequence;  // once it is indexed
  Place place;

  [[nodiscard]] TernaryBits bits() const noexcept { return TernaryBits::of_receive(key); }
};

/// No call can fail or lose an entry. Without memory for an index, a search scans.
class PostedQueue {
 public:
  explicit PostedQueue(std::uint64_t salt) noexcept : hashed_(salt) {}

  void push(PostedEntry& entry, const MatchKey& key) noexcept {
    entry.key = key;
    entry.place = PostedEntry::Place::recent;
    enqueue(recent_, entry, 0);
  }

  /// The oldest receive that accepts the message.
  [[nodiscard]] PostedEntry* find(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept {
    const bool is_unindexed = indexed_count_ == 0;
    if (is_unindexed && (recent_ == nullptr || recent_->key.accepts(tag, endpoint, worker)))
      return recent_;
    return search(tag, endpoint, worker);
  }

  void remove(PostedEntry& entry) noexcept {
    if (entry.place == PostedEntry::Place::recent) return dequeue(recent_, entry, 0);
    remove_indexed(entry);
  }

  /// The work done in the tree. All other work is bounded for each call or for each entry.
  [[nodiscard]] std::uint64_t tree_steps() const noexcept { return tree_.steps(); }

 private:
  /// Each costs every search one hash look-up.
  static constexpr std::size_t most_patterns = 8;

  struct Pattern {
    MatchKey example;
    std::size_t count;
  };

  PostedEntry* search(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept;
  PostedEntry* find_indexed(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept;
  void index_recent() noexcept;
  bool try_hashing(PostedEntry& entry) noexcept;
  void remove_indexed(PostedEntry& entry) noexcept;
  [[nodiscard]] std::size_t pattern_of(const MatchKey& key) const noexcept;

  PostedEntry* recent_ = nullptr;  // the queue of entries that are newer than all indexed ones
  std::size_t indexed_count_ = 0;
  std::uint64_t next_sequence_ = 0;
  std::size_t pattern_count_ = 0;
  std::array<Pattern, most_patterns> patterns_{};  // those of the hashed entries
  KeyedQueues<PostedEntry> hashed_;
  MatchTree<PostedEntry> tree_;
};

}  // namespace keel::detail
