// The receives that wait for a message. They are searched in order while that is quick, and are
// moved into a hash table once a search has had to go far.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/list.hpp"
#include "tag/keyed_queues.hpp"

namespace keel::detail {

/// Its fields have values only while it is in the queue.
struct PostedEntry : ListHook<PostedEntry> {
  MatchKey key;
  std::uint64_t sequence;
  std::array<QueueLink<PostedEntry>, 1> links;
};

class PostedQueue {
 public:
  explicit PostedQueue(std::uint64_t salt) noexcept : hashed_(salt) {}

  void push(PostedEntry& entry, const MatchKey& key) noexcept {
    entry.key = key;
    recent_.push_back(entry);
  }

  /// The oldest receive that accepts the message.
  [[nodiscard]] PostedEntry* find(Tag tag, Endpoint source) {
    if (PostedEntry* entry = oldest_if_accepting(tag, source)) return entry;
    return patterns_.empty() && recent_.empty() ? nullptr : search(tag, source);
  }
  /// The common case of `find`; null says nothing.
  [[nodiscard]] PostedEntry* oldest_if_accepting(Tag tag, Endpoint source) noexcept {
    const bool is_it =
        patterns_.empty() && !recent_.empty() && recent_.front().key.accepts(tag, source);
    return is_it ? &recent_.front() : nullptr;
  }

  void remove(PostedEntry& entry) noexcept {
    if (entry.is_linked()) return entry.unlink();
    remove_hashed(entry);
  }

 private:
  struct Pattern {
    MatchKey example;
    std::size_t count;
  };

  PostedEntry* search(Tag tag, Endpoint source);
  [[nodiscard]] PostedEntry* find_hashed(Tag tag, Endpoint source) const noexcept;
  void hash_recent();
  void remove_hashed(PostedEntry& entry) noexcept;
  std::vector<Pattern>::iterator pattern_of(const MatchKey& key) noexcept;

  List<PostedEntry> recent_;       // each newer than all that are hashed
  std::vector<Pattern> patterns_;  // those of the hashed entries
  KeyedQueues<PostedEntry> hashed_;
  std::uint64_t next_sequence_ = 0;
};

}  // namespace keel::detail
