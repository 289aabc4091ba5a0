// The slow paths of the pool of operations.
#include "ofi/operation.hpp"

namespace keel::ofi {

void OperationPool::add() {
  if (free_.capacity() <= all_.size()) free_.reserve(2 * all_.size() + 1);
  free_.push_back(&all_.emplace_back());
}

Operation* OperationPool::find(const std::function<bool(const Operation&)>& accepts) {
  for (Operation& operation : all_) {
    if (operation.outlet != nullptr && accepts(operation)) return &operation;
  }
  return nullptr;
}

void OperationPool::for_each(const std::function<void(Operation&)>& visit) {
  if (in_use() == 0) return;
  for (Operation& operation : all_) {
    if (operation.outlet != nullptr) visit(operation);
  }
}

}  // namespace keel::ofi
