// Shared memory works for a user who is not root, with the usual limits.
#include <fcntl.h>
#include <unistd.h>

#include <list>

#include "rma/mapped/host.hpp"
#include "support/user.hpp"

namespace keel::test {
namespace {

constexpr std::size_t rank_count = 48;
constexpr rlim_t usual_descriptors = 1024;

using Mailboxes = std::array<Mailbox, rank_count>;

// Every rank connects to all others before its first `progress`, so most peers do not answer yet.
void run_rank(std::size_t rank, const Mailboxes& inboxes, const Mailbox& to_launcher) {
  Worker worker = Context::create()->create_worker().value();
  to_launcher.post(worker.address().value());
  std::vector<Endpoint> peers;
  for (std::size_t other = 0; other < rank_count; ++other) {
    const Address address = inboxes[rank].take();
    if (other != rank) peers.push_back(worker.connect(address).value());
  }
  std::vector<Request> requests;
  for (const Endpoint peer : peers) {
    requests.push_back(worker.connected(peer));
    requests.push_back(worker.send(peer, 1, ConstBytes()));
    requests.push_back(worker.receive({.tag = 1}, MutableBytes()));
  }
  for (const Request request : requests) {
    EXPECT_EQ(worker.wait(request, wait_limit).status, Status::ok);
  }
  for (const Endpoint peer : peers) {
    EXPECT_EQ(worker.wait(worker.connected(peer), wait_limit).status, Status::ok);
    EXPECT_EQ(worker.info(peer)->transport, "shm") << worker.info(peer)->transport_reason;
  }
  to_launcher.post();
  inboxes[rank].take(&worker);
}

TEST(OrdinaryUser, ManyRanksAllReachEachOtherOverSharedMemory) {
  Child([] {
    must(become_ordinary_user(), "setuid");
    const LoweredLimit limit(RLIMIT_NOFILE, usual_descriptors);
    const Mailboxes inboxes;
    const Mailbox to_launcher;
    std::list<Child> ranks;
    std::vector<Address> addresses;
    for (std::size_t rank = 0; rank < rank_count; ++rank) {
      ranks.emplace_back([&] { run_rank(rank, inboxes, to_launcher); });
      addresses.push_back(to_launcher.take());
    }
    for (const Address& address : addresses) {
      for (const Mailbox& inbox : inboxes) inbox.post(address);
    }
    for (std::size_t rank = 0; rank < rank_count; ++rank) to_launcher.take();
    for (const Mailbox& inbox : inboxes) inbox.post();
    for (Child& rank : ranks) rank.join();
  }).join();
}

TEST(OrdinaryUser, AStrayPrintWithTheStandardStreamsClosedLandsNowhere) {
  Child([] {
    must(become_ordinary_user(), "setuid");
    for (const int stream : {0, 1, 2}) close(stream);
    Worker owner = Context::create()->create_worker().value();
    const ExportedRegion region = export_region(owner, 4 * kib);
    Worker initiator = Context::create()->create_worker().value();
    const Endpoint peer = connect_workers(initiator, owner);
    EXPECT_EQ(initiator.put(peer, region.key, 8, some_word()).status(), Status::ok);
    EXPECT_EQ(
        owner.wait_until([&] { return is_pattern(region.memory.subspan(8, 8), 1); }, wait_limit),
        Status::ok);
    for (const int stream : {0, 1, 2}) {
      EXPECT_LT(write(stream, "a print", 7), 0);
      EXPECT_LT(fcntl(stream, F_GETFD), 0);
    }
    EXPECT_TRUE(is_zero(region.memory.first(8)));
  }).join();
}

}  // namespace
}  // namespace keel::test
