// The tree grows where searches need it, and starts again when its shape no longer suits them.
#include "tag/match_tree.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "base/error.hpp"
#include "tag/posted_queue.hpp"
#include "tag/unexpected_queue.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t bits_in_word = 64;
constexpr std::size_t longest_leaf_scan = 8;
constexpr std::size_t most_copied_tags = 128;
constexpr std::size_t copied_tags_in_a_step = 16;

template <class Entry>
constexpr std::size_t tree_link = std::tuple_size_v<decltype(Entry::links)> - 1;

std::uint64_t conflicts_in(std::size_t word, const TernaryBits& a, const TernaryBits& b) noexcept {
  return (a.zeros[word] & b.ones[word]) | (a.ones[word] & b.zeros[word]);
}

bool conflict(const TernaryBits& a, const TernaryBits& b) noexcept {
  return (conflicts_in(0, a, b) | conflicts_in(1, a, b) | conflicts_in(2, a, b)) != 0;
}

void keep_common(TernaryBits& common, const TernaryBits& bits) noexcept {
  for (std::size_t word = 0; word < TernaryBits::words; ++word) {
    common.zeros[word] &= bits.zeros[word];
    common.ones[word] &= bits.ones[word];
  }
}

// 0, 1, or 2 for a wildcard.
std::size_t digit_at(std::size_t bit, const TernaryBits& bits) noexcept {
  const std::size_t zero = (bits.zeros[bit / bits_in_word] >> bit % bits_in_word) & 1;
  const std::size_t one = (bits.ones[bit / bits_in_word] >> bit % bits_in_word) & 1;
  return 2 - 2 * zero - one;
}

// How many pairs of an entry and a query conflict at `bit`.
std::size_t conflicting_pairs(std::size_t bit, std::span<const TernaryBits> entries,
                              std::span<const TernaryBits> queries) noexcept {
  std::array<std::size_t, 3> with_digit{};
  for (const TernaryBits& entry : entries) ++with_digit[digit_at(bit, entry)];
  const std::array<std::size_t, 3> against_digit{with_digit[1], with_digit[0], 0};
  std::size_t pairs = 0;
  for (const TernaryBits& query : queries) pairs += against_digit[digit_at(bit, query)];
  return pairs;
}

}  // namespace

TernaryBits TernaryBits::of_receive(const MatchKey& key) noexcept {
  TernaryBits bits{{~key.tag & key.mask, 0, 0}, {key.tag, 0, 0}};
  if (key.is_directed()) {
    const std::size_t word = key.kind == SourceKind::endpoint ? 1 : 2;
    bits.ones[word] = key.source;
    bits.zeros[word] = ~bits.ones[word];
  }
  return bits;
}

TernaryBits TernaryBits::of_message(Tag tag, Endpoint endpoint, WorkerKey worker) noexcept {
  const auto first = static_cast<std::uint64_t>(endpoint);
  const auto second = static_cast<std::uint64_t>(worker);
  return {{~tag, ~first, ~second}, {tag, first, second}};
}

template <class Entry>
void MatchTree<Entry>::add(Node& node, Entry& entry, const TernaryBits& bits) noexcept {
  keep_common(node.common, bits);
  if (node.count++ == 0) node.oldest_sequence = entry.sequence;
  if (node.children != nullptr) return;
  enqueue(node.queue, entry, tree_link<Entry>);
  if (node.tags.empty()) return;
  const auto copy = [&] { node.tags.push_back({bits.zeros[0], bits.ones[0], &entry}); };
  if (node.count > most_copied_tags || !try_allocating(copy)) node.tags = std::vector<TagCopy>();
}

template <class Entry>
void MatchTree<Entry>::push(Entry& entry) noexcept {
  const TernaryBits bits = entry.bits();
  for (Node* node = &root_;; node = &(*node->children)[digit_at(node->bit, bits)]) {
    ++steps_;
    add(*node, entry, bits);
    if (node->children == nullptr) return;
  }
}

template <class Entry>
void MatchTree<Entry>::remove(Entry& entry) noexcept {
  remove_below(root_, entry, entry.bits());
  if (empty()) excess_steps_ = 0;
}

// A node stays split while it has many entries, even if one child has them all. Otherwise a single
// entry that comes and goes beside a long queue would have that queue split again each time.
template <class Entry>
void MatchTree<Entry>::remove_below(Node& node, Entry& entry, const TernaryBits& bits) noexcept {
  ++steps_;
  if (--node.count == 0) {
    node = {};
  } else if (node.children == nullptr) {
    dequeue(node.queue, entry, tree_link<Entry>);
    node.oldest_sequence = node.queue->sequence;
    if (!node.tags.empty()) node.tags.erase(std::ranges::find(node.tags, &entry, &TagCopy::entry));
  } else {
    remove_below((*node.children)[digit_at(node.bit, bits)], entry, bits);
    const auto& [zero, one, wildcard] = *node.children;
    node.oldest_sequence =
        std::min({zero.oldest_sequence, one.oldest_sequence, wildcard.oldest_sequence});
    node.common = zero.common;
    keep_common(node.common, one.common);
    keep_common(node.common, wildcard.common);
    if (node.count <= longest_leaf_scan / 2) flatten(node);
  }
}

template <class Entry>
Entry* MatchTree<Entry>::find(const TernaryBits& query, Entry* rival) noexcept {
  // A tree that was split for other queries can make every search slow. It is given up once slow
  // searches have cost a few times as much as splitting it afresh does.
  constexpr std::uint64_t quick_search_steps = 128;
  constexpr std::uint64_t patience_for_each_entry = 256;
  if (excess_steps_ > patience_for_each_entry * root_.count) {
    flatten(root_);
    excess_steps_ = 0;
  }
  recent_queries_[query_count_++ % recent_queries_.size()] = query;
  const std::uint64_t allowed = steps_ + quick_search_steps;
  search(root_, query, rival);
  if (steps_ > allowed) excess_steps_ += steps_ - allowed;
  return rival;
}

template <class Entry>
void MatchTree<Entry>::search(Node& node, const TernaryBits& query, Entry*& best) noexcept {
  ++steps_;
  const std::uint64_t bound = best == nullptr ? all : best->sequence;
  if (node.oldest_sequence >= bound || conflict(node.common, query)) return;
  if (node.children == nullptr && search_leaf(node, query, best)) return;
  // Older children come first, since a match there can rule the others out.
  auto& [zero, one, wildcard] = *node.children;
  const std::size_t digit = digit_at(node.bit, query);
  Node* first = digit == 1 ? &one : &zero;
  Node* second = digit == 2 ? &one : &wildcard;
  if (second->oldest_sequence < first->oldest_sequence) std::swap(first, second);
  if (first->count != 0) search(*first, query, best);
  if (second->count != 0) search(*second, query, best);
  if (digit == 2 && wildcard.count != 0) search(wildcard, query, best);
}

// False if it has split the leaf, and the search must go on in the children.
template <class Entry>
bool MatchTree<Entry>::search_leaf(Node& leaf, const TernaryBits& query, Entry*& best) noexcept {
  if (leaf.tags.empty()) {
    if (scan(leaf, query, best, longest_leaf_scan)) return true;
    if (leaf.count <= most_copied_tags) copy_tags(leaf);
  }
  if (!leaf.tags.empty() && scan_tags(leaf, query, best)) return true;
  return !split(leaf, best_bit(leaf, query)) && scan(leaf, query, best, leaf.count);
}

template <class Entry>
void MatchTree<Entry>::copy_tags(Node& leaf) noexcept {
  if (!try_allocating([&] { leaf.tags.resize(leaf.count); })) return;
  steps_ += leaf.count;
  Entry* entry = leaf.queue;
  for (TagCopy& copy : leaf.tags) {
    const TernaryBits bits = entry->bits();
    copy = {bits.zeros[0], bits.ones[0], entry};
    entry = entry->links[tree_link<Entry>].next;
  }
}

// False if too many entries differ from the query only in their source.
template <class Entry>
bool MatchTree<Entry>::scan_tags(const Node& leaf, const TernaryBits& query,
                                 Entry*& best) noexcept {
  steps_ += leaf.count / copied_tags_in_a_step;
  std::size_t misses = 0;
  for (const TagCopy& copy : leaf.tags) {
    if (((copy.zeros & query.ones[0]) | (copy.ones & query.zeros[0])) != 0) [[likely]]
      continue;
    ++steps_;
    if (best != nullptr && best->sequence < copy.entry->sequence) return true;
    if (!conflict(copy.entry->bits(), query)) {
      best = copy.entry;
      return true;
    }
    if (++misses == longest_leaf_scan) return false;
  }
  return true;
}

// False if the first `limit` entries all conflict with the query, and there are more.
template <class Entry>
bool MatchTree<Entry>::scan(const Node& leaf, const TernaryBits& query, Entry*& best,
                            std::size_t limit) noexcept {
  Entry* entry = leaf.queue;
  for (std::size_t left = std::min(limit, leaf.count); left != 0; --left) {
    ++steps_;
    if (best != nullptr && best->sequence < entry->sequence) return true;
    if (!conflict(entry->bits(), query)) {
      best = entry;
      return true;
    }
    entry = entry->links[tree_link<Entry>].next;
  }
  return leaf.count <= limit;
}

// The candidates are the bits at which the query conflicts with an entry. No ancestor has split on
// one of them, or the search would not be here, so the tree is no deeper than there are bits.
template <class Entry>
std::size_t MatchTree<Entry>::best_bit(const Node& leaf, const TernaryBits& query) const noexcept {
  std::array<TernaryBits, 32> room{};
  const auto sample = std::span(room).first(std::min(room.size(), leaf.count));
  const Entry* entry = leaf.queue;
  for (TernaryBits& bits : sample) {
    bits = entry->bits();
    entry = entry->links[tree_link<Entry>].next;
  }
  std::size_t best = 0;
  std::size_t most_pairs = 0;
  for (std::size_t word = 0; word < TernaryBits::words; ++word) {
    std::uint64_t candidates = 0;
    for (const TernaryBits& bits : sample) candidates |= conflicts_in(word, bits, query);
    for (; candidates != 0; candidates &= candidates - 1) {
      const auto bit = word * bits_in_word + static_cast<std::size_t>(std::countr_zero(candidates));
      const std::size_t pairs = conflicting_pairs(bit, sample, recent_queries_);
      if (pairs <= most_pairs) continue;
      most_pairs = pairs;
      best = bit;
    }
  }
  return best;
}

template <class Entry>
bool MatchTree<Entry>::split(Node& leaf, std::size_t bit) noexcept {
  if (!try_allocating([&] { leaf.children = std::make_unique<std::array<Node, 3>>(); }))
    return false;
  leaf.tags = std::vector<TagCopy>();
  leaf.bit = bit;
  steps_ += leaf.count;
  Entry* next = std::exchange(leaf.queue, nullptr);
  for (std::size_t left = leaf.count; left != 0; --left) {
    Entry& entry = *std::exchange(next, next->links[tree_link<Entry>].next);
    const TernaryBits bits = entry.bits();
    add((*leaf.children)[digit_at(bit, bits)], entry, bits);
  }
  return true;
}

// Makes `node` a leaf, by merging the queues below it in order of age.
template <class Entry>
void MatchTree<Entry>::flatten(Node& node) noexcept {
  if (node.children == nullptr) return;
  const auto children = std::move(node.children);
  for (Node& child : *children) flatten(child);
  steps_ += node.count;
  for (std::size_t left = node.count; left != 0; --left) {
    Node& from = *std::ranges::min_element(*children, {}, &Node::oldest_sequence);
    Entry& entry = *from.queue;
    dequeue(from.queue, entry, tree_link<Entry>);
    from.oldest_sequence = from.queue == nullptr ? all : from.queue->sequence;
    enqueue(node.queue, entry, tree_link<Entry>);
  }
}

template class MatchTree<PostedEntry>;
template class MatchTree<UnexpectedEntry>;

}  // namespace keel::detail
