// Tests that the drop-in completes every request when a peer dies.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "ucp/fixture.hpp"

namespace keel::ucp_test {
namespace {

/// A process that publishes its address, a key and a listener, and serves until it is killed.
class Victim {
 public:
  Victim() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    pid_ = fork();
    if (pid_ == 0) serve(ends[1]);
    close(ends[1]);
    for (Bytes* field : {&address, &key}) {
      field->resize(65536);
      field->resize(std::max<ssize_t>(read(ends[0], field->data(), field->size()), 0));
    }
    EXPECT_GT(read(ends[0], &target, sizeof target), 0);
    EXPECT_GT(read(ends[0], &listening, sizeof listening), 0);
    close(ends[0]);
  }
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  ~Victim() { kill(); }

  void stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void kill() {
    if (pid_ <= 0) return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

  Bytes address;
  Bytes key;
  std::uint64_t target = 0;
  sockaddr_in listening{};

 private:
  [[noreturn]] static void serve(int out) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const Context context;
    const Worker worker(context);
    Listener listener(worker);
    // A peer cannot map this memory, so its operations need this process.
    Bytes own(large);
    const Memory memory(context, map_params(own.data(), large, 0));
    const auto tell = [&](const void* data, std::size_t size) {
      if (write(out, data, size) < 0) _exit(1);
    };
    for (const Bytes& field : {worker.address(), memory.key()}) tell(field.data(), field.size());
    const std::uint64_t at = memory.address();
    tell(&at, sizeof at);
    const sockaddr_in port = address_of(listener);
    tell(&port, sizeof port);
    std::optional<Endpoint> accepted;
    for (;; std::this_thread::yield()) {
      progress();
      if (listener.has_request()) accepted.emplace(worker, to_client(listener.await_request()));
    }
  }

  pid_t pid_;
};

struct Wiring {
  const char* name;
  const char* transports;
  bool uses_listener;
};

void PrintTo(const Wiring& wiring, std::ostream* out) { *out << wiring.name; }

class KilledPeer : public DropIn, public testing::WithParamInterface<Wiring> {
 protected:
  KilledPeer() {
    set("UCX_TLS", GetParam().transports);
    victim_.emplace();
  }

  [[nodiscard]] ucp_ep_params_t to_victim() const {
    return GetParam().uses_listener ? to_listener(victim_->listening)
                                    : to_address(victim_->address);
  }

  std::optional<Victim> victim_;
};

TEST_P(KilledPeer, FailsEveryRequestAndCallsTheHandlerOnce) {
  const Context context;
  const Worker worker(context);
  Endpoint endpoint(worker, to_victim(), handled);
  const Key key(endpoint, victim_->key);
  const Bytes sent = pattern(large);
  Bytes got(large);
  Bytes streamed(8);
  ASSERT_EQ(finish(ucp_get_nbx(endpoint, got.data(), 8, victim_->target, key, Param::send())),
            UCS_OK);
  victim_->stop();

  std::size_t length = 0;
  std::uint64_t fetched = 0;
  std::vector<Request> requests{
      send_tag(endpoint, sent, 1),
      sending(ucp_tag_send_sync_nbx(endpoint, sent.data(), 8, 2, Param::send())),
      sending(ucp_am_send_nbx(endpoint, 1, nullptr, 0, sent.data(), large,
                              Param::send().flags(UCP_AM_SEND_FLAG_RNDV))),
      Request(ucp_stream_recv_nbx(endpoint, streamed.data(), 8, &length, Param::data())),
      sending(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, sent.data(), 1, victim_->target, key,
                                Param::send().type(ucp_dt_make_contig(8)).reply(&fetched))),
      sending(ucp_ep_flush_nbx(endpoint, Param::send()))};
  // On one host, a get may read the stopped process, so it only has to complete.
  Request get(ucp_get_nbx(endpoint, got.data(), large, victim_->target, key, Param::send()));
  Request worker_flush(ucp_worker_flush_nbx(worker, Param::send()));
  progress_a_while();
  EXPECT_TRUE(endpoint.errors().empty());

  victim_->kill();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_TRUE(UCS_STATUS_IS_ERR(requests[i].wait().status)) << "request " << i;
  }
  get.wait();
  worker_flush.wait();
  EXPECT_EQ(endpoint.await_error(), UCS_ERR_CONNECTION_RESET);
  EXPECT_NE(send_tag(endpoint, streamed, 3).wait().status, UCS_OK);
  progress_a_while();
  EXPECT_EQ(endpoint.errors().size(), 1U);
  EXPECT_EQ(endpoint.close(UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
}

TEST_P(KilledPeer, EndsAClosingEndpointThatHasNoHandler) {
  const Context context;
  const Worker worker(context);
  Endpoint endpoint(worker, to_victim());
  ASSERT_EQ(finish(ucp_ep_flush_nbx(endpoint, Param::send())), UCS_OK);
  victim_->stop();
  const Bytes sent = pattern(large);
  Request send = send_tag(endpoint, sent, 1);
  Request closing(ucp_ep_close_nbx(endpoint.release(), Param::send()));
  victim_->kill();
  EXPECT_TRUE(UCS_STATUS_IS_ERR(send.wait().status));
  EXPECT_NE(closing.wait().status, UCS_INPROGRESS);
}

TEST_P(KilledPeer, FailsTheFlushThatCoversALargeEagerMessage) {
  const Context context;
  const Worker worker(context);
  Endpoint endpoint(worker, to_victim(), handled);
  ASSERT_EQ(finish(ucp_ep_flush_nbx(endpoint, Param::send())), UCS_OK);
  Bytes got(8);
  ASSERT_EQ(finish(ucp_get_nbx(endpoint, got.data(), 8, victim_->target,
                               Key(endpoint, victim_->key), Param::send())),
            UCS_OK);
  victim_->stop();
  const Bytes sent = pattern(large);
  Request send = sending(ucp_am_send_nbx(endpoint, 1, nullptr, 0, sent.data(), large,
                                         Param::send().flags(UCP_AM_SEND_FLAG_EAGER)));
  Request flush(ucp_ep_flush_nbx(endpoint, Param::send()));
  victim_->kill();
  EXPECT_EQ(flush.wait().status, UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(send.wait().status, UCS_ERR_CONNECTION_RESET);
}

TEST_P(KilledPeer, CallsTheHandlerOnceThoughACallbackClosesAnotherEndpoint) {
  const Context context;
  const Worker worker(context);
  Endpoint first(worker, to_victim(), handled);
  Endpoint second(worker, to_address(victim_->address), handled);
  const Bytes sent = pattern(large);
  ucp_request_param_t params{};
  params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  params.user_data = &first;
  params.cb.send = [](void* request, ucs_status_t /*status*/, void* endpoint) {
    ucp_request_free(request);
    ucp_request_param_t by_force{};
    by_force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    by_force.flags = UCP_EP_CLOSE_FLAG_FORCE;
    void* closing = ucp_ep_close_nbx(static_cast<Endpoint*>(endpoint)->release(), &by_force);
    if (UCS_PTR_IS_PTR(closing)) ucp_request_free(closing);
  };
  ASSERT_TRUE(UCS_PTR_IS_PTR(ucp_tag_send_nbx(first, sent.data(), large, 1, &params)));
  Request other = send_tag(first, sent, 2);
  victim_->kill();
  second.await_error();
  other.wait();
  progress_a_while();
  EXPECT_EQ(second.errors().size(), 1U);
}

TEST_P(KilledPeer, IsReportedWhenItWasDeadBeforeTheEndpoint) {
  victim_->kill();
  const Context context;
  const Worker worker(context);
  Endpoint endpoint(worker, to_victim(), handled);
  const Bytes sent = pattern(large);
  EXPECT_TRUE(UCS_STATUS_IS_ERR(send_tag(endpoint, sent, 1).wait().status));
  EXPECT_TRUE(UCS_STATUS_IS_ERR(endpoint.await_error()));
  progress_a_while();
  EXPECT_EQ(endpoint.errors().size(), 1U);
}

TEST_P(KilledPeer, LeavesOtherPeersAndPostedReceivesAlone) {
  Pair p;
  Endpoint endpoint(p.b, to_victim(), handled);
  Bytes got(8);
  ASSERT_EQ(finish(ucp_get_nbx(endpoint, got.data(), 8, victim_->target,
                               Key(endpoint, victim_->key), Param::send())),
            UCS_OK);
  Request receive = receive_tag(p.b, got, 1);
  victim_->kill();
  endpoint.await_error();
  EXPECT_FALSE(receive.is_done());
  EXPECT_EQ(send_tag(p.ab, pattern(8), 1).wait().status, UCS_OK);
  EXPECT_EQ(receive.wait().status, UCS_OK);
}

INSTANTIATE_TEST_SUITE_P(Ucp, KilledPeer,
                         testing::Values(Wiring{"shm", "sm", false}, Wiring{"tcp", "tcp", false},
                                         Wiring{"listener_shm", "sm,tcp", true},
                                         Wiring{"listener_tcp", "tcp", true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace keel::ucp_test
