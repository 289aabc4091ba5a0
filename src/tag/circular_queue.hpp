// An intrusive queue that is named by a pointer to its oldest node, which is null if it is empty.
#pragma once

#include <cstddef>
#include <utility>

namespace keel::detail {

/// A node has an array `links` of these, and can be in one queue for each element, named by `link`.
/// An element has a value only while the node is in a queue.
template <class Node>
struct QueueLink {
  Node* next;
  Node* previous;
};

template <class Node>
void enqueue(Node*& oldest, Node& node, std::size_t link) noexcept {
  if (oldest == nullptr) {
    node.links[link] = {&node, &node};
    oldest = &node;
    return;
  }
  Node* newest = std::exchange(oldest->links[link].previous, &node);
  node.links[link] = {oldest, newest};
  newest->links[link].next = &node;
}

/// `node` may be anywhere in the queue.
template <class Node>
void dequeue(Node*& oldest, Node& node, std::size_t link) noexcept {
  const auto [next, previous] = node.links[link];
  if (next == &node) {
    oldest = nullptr;
    return;
  }
  next->links[link].previous = previous;
  previous->links[link].next = next;
  if (oldest == &node) oldest = next;
}

}  // namespace keel::detail
