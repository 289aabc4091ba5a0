// Whichever allocation fails, a call is refused or its operation gets exactly one true completion.
#include <algorithm>
#include <map>

#include "ofi/rig.hpp"
#include "support/allocator.hpp"

namespace keel::test {
namespace {

// One node is short of memory, and the other has plenty.
class ShortageRun {
 public:
  ShortageRun(AllocationFault& shortage, bool is_sender_short)
      : shortage_(shortage), short_node_(is_sender_short ? &sender : &receiver) {}

  /// If `post` is accepted, `check` must hold once it has succeeded.
  template <class Post>
  void start(
      const Node& node, Post post, std::function<bool()> check = [] { return true; }) {
    void* const context = &contexts_.at(used_contexts_++);
    if (on(node, [&] { return post(context); }) == 0) pending_[context] = {&node, std::move(check)};
  }

  /// Receives whose message has failed would wait for ever, so they are cancelled in the end.
  void finish() {
    const auto is_sender_done = [&] {
      return std::ranges::none_of(pending_,
                                  [&](auto& each) { return each.second.node == &sender; });
    };
    for (int turn = 0; turn < 300 && !is_sender_done(); ++turn) collect();
    shortage_.end();
    for (const auto& [context, each] : pending_) {
      if (shortage_.has_fired()) must(fi_cancel(&each.node->endpoint->fid, context));
    }
    while (!pending_.empty() && !testing::Test::HasFailure()) collect();
    collect();
  }

  Site near;
  Site far;
  Node sender = near.add_node();
  Node receiver = far.add_node();

 private:
  struct Pending {
    const Node* node;
    std::function<bool()> check;
  };

  template <class Call>
  ssize_t on(const Node& node, Call call) {
    return &node == short_node_ ? shortage_.during(call) : call();
  }

  void collect() {
    for (const Node* node : {&sender, &receiver}) {
      fi_cq_err_entry entry{};
      ssize_t result = on(*node, [&] { return fi_cq_read(node->queue, &entry, 1); });
      if (result == -FI_EAVAIL)
        result = on(*node, [&] { return fi_cq_readerr(node->queue, &entry, 0); });
      if (result == -FI_EAGAIN) continue;
      ASSERT_EQ(result, 1);
      const auto done = pending_.extract(entry.op_context);
      ASSERT_TRUE(done) << "a completion of nothing, or a second one";
      EXPECT_TRUE(entry.err == 0 ? done.mapped().check() : shortage_.has_fired()) << entry.err;
    }
  }

  AllocationFault& shortage_;
  const Node* short_node_;
  std::array<char, 16> contexts_{};
  std::size_t used_contexts_ = 0;
  std::map<void*, Pending> pending_;
};

bool transfer_all_kinds(AllocationFault& shortage, bool is_sender_short) {
  const Data sent = patterned(70'000);
  Data memory(2 * sent.size());
  Data back(sent.size());
  Data tagged(sent.size());
  Data untagged(8);
  ShortageRun trial(shortage, is_sender_short);
  trial.far.add_region(memory.data(), memory.size(), 5);
  const fi_addr_t to = trial.near.insert(trial.receiver.name());
  const fi_addr_t from = trial.far.insert(trial.sender.name());
  fid_ep* const sender = trial.sender.endpoint;
  fid_ep* const receiver = trial.receiver.endpoint;
  const iovec piece{untagged.data(), untagged.size()};
  const iovec small{const_cast<unsigned char*>(sent.data()), 8};
  trial.start(
      trial.receiver,
      [&](void* context) {
        return fi_trecv(receiver, tagged.data(), tagged.size(), nullptr, from, 1, 0, context);
      },
      [&] { return tagged == sent; });
  trial.start(
      trial.receiver,
      [&](void* context) {
        const fi_msg message{&piece, nullptr, 1, FI_ADDR_UNSPEC, context, 0};
        return fi_recvmsg(receiver, &message, FI_MULTI_RECV);
      },
      [&] { return untagged == patterned(8); });
  trial.start(
      trial.sender,
      [&](void* context) {
        return fi_write(sender, sent.data(), sent.size(), nullptr, to, 0, 5, context);
      },
      [&] { return std::equal(sent.begin(), sent.end(), memory.begin()); });
  trial.start(
      trial.sender,
      [&](void* context) {
        return fi_read(sender, back.data(), back.size(), nullptr, to, 0, 5, context);
      },
      [&] { return std::equal(back.begin(), back.end(), memory.begin()); });
  // The key is known by now, so the read is direct, and these two are a batch.
  for (int each = 0; each < 2; ++each) {
    trial.start(
        trial.sender,
        [&](void* context) {
          return fi_write(sender, sent.data(), sent.size(), nullptr, to, sent.size(), 5, context);
        },
        [&] { return std::equal(sent.begin(), sent.end(), &memory[sent.size()]); });
  }
  trial.start(trial.sender, [&](void* context) {
    const fi_msg message{&small, nullptr, 1, to, context, 0};
    return fi_sendmsg(sender, &message, FI_DELIVERY_COMPLETE | FI_FENCE);
  });
  trial.start(trial.sender, [&](void* context) {
    return fi_tsend(sender, sent.data(), sent.size(), nullptr, to, 1, context);
  });
  trial.finish();
  close_with_progress(trial.near, trial.sender, trial.receiver);
  return !testing::Test::HasFailure();
}

TEST(OfiShortage, EachOperationOfASenderEndsOnce) {
  EXPECT_GT(
      fail_each_allocation([](AllocationFault& each) { return transfer_all_kinds(each, true); }),
      20U);
}

TEST(OfiShortage, EachOperationOfAReceiverEndsOnce) {
  EXPECT_GT(
      fail_each_allocation([](AllocationFault& each) { return transfer_all_kinds(each, false); }),
      20U);
}

}  // namespace
}  // namespace keel::test
