// The poll set, which tells which of several CQs and counters are ready.
#pragma once

#include <vector>

#include "ofi/completion_queue.hpp"
#include "ofi/counter.hpp"

namespace keel::ofi {

class PollSet : public Object<fid_poll> {
 public:
  static int open(Domain& parent, fi_poll_attr* attributes, fid_poll** result);
  explicit PollSet(Domain& parent);

  int poll(void** contexts, int count);
  int add(struct fid* handle, std::uint64_t flags);
  int remove(struct fid* handle, std::uint64_t flags);

  const Use<Domain> domain;

 private:
  struct Member {
    [[nodiscard]] bool take_event();

    struct fid* handle;
    Use<CompletionQueue> queue{};
    Use<Counter> counter{};
    std::uint64_t total_seen = 0;
  };

  std::vector<Member> members_;
};

}  // namespace keel::ofi
