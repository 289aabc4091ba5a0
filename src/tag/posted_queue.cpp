// The slow path to a posted receive.
#include "tag/posted_queue.hpp"

#include <span>

#include "base/error.hpp"

namespace keel::detail {

PostedEntry* PostedQueue::search(Tag tag, Endpoint endpoint, Endpoint worker) noexcept {
  constexpr std::size_t longest_scan = 8;
  if (PostedEntry* entry = find_indexed(tag, endpoint, worker)) return entry;
  std::size_t scanned = 0;
  for (PostedEntry& entry : recent_) {
    if (entry.key.accepts(tag, endpoint, worker)) return &entry;
    if (++scanned == longest_scan) break;
  }
  if (scanned < longest_scan) return nullptr;
  index_recent();
  return find_indexed(tag, endpoint, worker);
}

PostedEntry* PostedQueue::find_indexed(Tag tag, Endpoint endpoint, Endpoint worker) noexcept {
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

void PostedQueue::index_recent() noexcept {
  const auto prefetch = [this](const PostedEntry& entry) { hashed_.prefetch(entry.key); };
  for_each_prepared(recent_, prefetch, [this](PostedEntry& entry) {
    entry.unlink();
    entry.sequence = next_sequence_++;
    entry.is_hashed = try_hashing(entry);
    if (!entry.is_hashed) tree_.push(entry);
    ++indexed_count_;
  });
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
  if (!entry.is_hashed) return tree_.remove(entry);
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
