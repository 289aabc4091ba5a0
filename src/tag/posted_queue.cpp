// The long way to a posted receive: one look-up for each distinct mask, however many receives.
#include "tag/posted_queue.hpp"

#include <algorithm>

namespace keel::detail {

PostedEntry* PostedQueue::search(Tag tag, Endpoint source) {
  constexpr std::size_t longest_scan = 8;
  if (PostedEntry* entry = find_hashed(tag, source)) return entry;
  std::size_t scanned = 0;
  for (PostedEntry& entry : recent_) {
    if (entry.key.accepts(tag, source)) return &entry;
    if (++scanned == longest_scan) break;
  }
  if (scanned < longest_scan) return nullptr;
  hash_recent();
  return find_hashed(tag, source);
}

PostedEntry* PostedQueue::find_hashed(Tag tag, Endpoint source) const noexcept {
  if (patterns_.size() > 1) {
    for (const Pattern& each : patterns_)
      hashed_.prefetch(MatchKey::like(each.example, tag, source));
  }
  PostedEntry* oldest = nullptr;
  for (const Pattern& pattern : patterns_) {
    PostedEntry* entry = hashed_.oldest(MatchKey::like(pattern.example, tag, source));
    if (entry != nullptr && (oldest == nullptr || entry->sequence < oldest->sequence))
      oldest = entry;
  }
  return oldest;
}

void PostedQueue::hash_recent() {
  const auto prefetch = [this](const PostedEntry& entry) { hashed_.prefetch(entry.key); };
  for_each_prepared(recent_, prefetch, [this](PostedEntry& entry) {
    auto pattern = pattern_of(entry.key);
    if (pattern == patterns_.end()) pattern = patterns_.insert(pattern, {entry.key, 0});
    hashed_.push(entry.key, entry);
    ++pattern->count;
    entry.sequence = next_sequence_++;
    entry.unlink();
  });
}

void PostedQueue::remove_hashed(PostedEntry& entry) noexcept {
  hashed_.remove(entry.key, entry);
  const auto pattern = pattern_of(entry.key);
  if (--pattern->count == 0) patterns_.erase(pattern);
}

std::vector<PostedQueue::Pattern>::iterator PostedQueue::pattern_of(const MatchKey& key) noexcept {
  return std::find_if(patterns_.begin(), patterns_.end(),
                      [&](const Pattern& pattern) { return pattern.example.has_pattern_of(key); });
}

}  // namespace keel::detail
