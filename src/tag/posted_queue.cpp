// The slow path to a posted receive.
#include "tag/posted_queue.hpp"

#include <span>

#include "base/error.hpp"

namespace keel::detail {

PostedEntry* PostedQueue::search(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept {
  constexpr std::size_t longest_scan = 8;
  if (PostedEntry* entry = find_indexed(tag, endpoint, worker)) return entry;
  if (recent_ == nullptr) return nullptr;
  PostedEntry* entry = recent_;
  for (std::size_t scanned = 0; scanned < longest_scan; ++scanned) {
    if (entry->key.accepts(tag, endpoint, worker)) return entry;
    entry = entry->links[0].next;
    if (entry == recent_) return nullptr;
  }
  index_recent();
  return find_indexed(tag, endpoint, worker);
}

PostedEntry* PostedQueue::find_indexed(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept {
  const auto patterns = std::span(patterns_).first(pattern_count_);
  if (patterns.size() > 1) {
    for (const Pattern& pattern : patterns)
      hashed_.prefetch(MatchKey::like(pattern.example, tag, endpoint, worker));
  }
  PostedEntry* oldest = nullptr;
  for (const Pattern& pattern : patterns) {
    PostedEntry* entry = hashed_.oldest(MatchKey::like(pattern.example, tag, endpoint, worker));
    if (entry != nullptr && (oldest == nullptr || entry->sequence < oldest->sequence))
      oldest = entry;
  }
  if (tree_.empty()) return oldest;
  return tree_.find(TernaryBits::of_message(tag, endpoint, worker), oldest);
}

// In batches, so that the cache misses in the hash table overlap.
void PostedQueue::index_recent() noexcept {
  while (recent_ != nullptr) {
    std::array<PostedEntry*, 16> batch{};
    std::size_t count = 0;
    for (; count < batch.size() && recent_ != nullptr; ++count) {
      hashed_.prefetch(recent_->key);
      batch[count] = recent_;
      dequeue(recent_, *recent_, 0);
    }
    for (PostedEntry* entry : std::span(batch).first(count)) {
      entry->sequence = next_sequence_++;
      entry->place = try_hashing(*entry) ? PostedEntry::Place::hashed : PostedEntry::Place::tree;
      if (entry->place == PostedEntry::Place::tree) tree_.push(*entry);
    }
    indexed_count_ += count;
  }
}

bool PostedQueue::try_hashing(PostedEntry& entry) noexcept {
  const std::size_t index = pattern_of(entry.key);
  if (index == most_patterns || !try_allocating([&] { hashed_.push(entry.key, entry); })) {
    return false;
  }
  if (index == pattern_count_) patterns_[pattern_count_++] = {entry.key, 0};
  ++patterns_[index].count;
  return true;
}

void PostedQueue::remove_indexed(PostedEntry& entry) noexcept {
  --indexed_count_;
  if (entry.place == PostedEntry::Place::tree) return tree_.remove(entry);
  hashed_.remove(entry.key, entry);
  Pattern& pattern = patterns_[pattern_of(entry.key)];
  if (--pattern.count == 0) pattern = patterns_[--pattern_count_];
}

// `pattern_count_` if no hashed entry has the key's pattern.
std::size_t PostedQueue::pattern_of(const MatchKey& key) const noexcept {
  std::size_t index = 0;
  while (index < pattern_count_ && !patterns_[index].example.has_pattern_of(key)) ++index;
  return index;
}

}  // namespace keel::detail
