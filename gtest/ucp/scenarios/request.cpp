// Scenarios of a request's memory and life.
#include <cstring>
#include <map>

#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

constexpr std::size_t client_size = 200;

struct Slot {
  int inits = 0;
  int cleanups = 0;
  std::uint8_t fill = 0xa5;
};
std::map<void*, Slot> slots;

/// A request in the program's memory: the library's part, and then the handle.
class OwnRequest {
 public:
  explicit OwnRequest(ucp_context_h context) {
    ucp_context_attr_t attr{};
    attr.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
    require(ucp_context_query(context, &attr), "ucp_context_query");
    bytes_.assign(attr.request_size + client_size, 0xee);
  }

  void* handle() { return bytes_.data() + bytes_.size() - client_size; }
  std::string client_part() { return digest(handle(), client_size); }
  ucs_status_t wait() {
    progress_until([&] { return ucp_request_check_status(handle()) != UCS_INPROGRESS; });
    return ucp_request_check_status(handle());
  }
  Outcome received() {
    ucp_tag_recv_info_t info{};
    const ucs_status_t status = ucp_tag_recv_request_test(handle(), &info);
    return {status, info.length, info.sender_tag};
  }

 private:
  Bytes bytes_;
};

SCENARIO(request, the_clients_bytes_survive_reuse) {
  ucp_params_t params = context_params();
  params.field_mask |=
      UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP;
  params.request_size = client_size;
  params.request_init = [](void* request) {
    ++slots[request].inits;
    std::memset(request, slots[request].fill, client_size);
  };
  params.request_cleanup = [](void* request) { ++slots[request].cleanups; };
  int damaged = 0;
  {
    Pair p(params);
    Bytes got(8);
    for (int round = 0; round < 4; ++round) {
      std::vector<Request> receives;
      for (int i = 0; i < 300; ++i) {
        void* request = receives.emplace_back(receive_tag(p.b, got, 1)).handle();
        Slot& slot = slots[request];
        damaged += digest(request, client_size) != digest(Bytes(client_size, slot.fill));
        slot.fill = static_cast<std::uint8_t>(round + i);
        std::memset(request, slot.fill, client_size);
      }
      for (Request& receive : receives) {
        require(send_tag(p.ab, pattern(8), 1).wait().status, "a send");
        require(receive.wait().status, "a receive");
      }
    }
  }
  int unbalanced = 0;
  for (const auto& [request, slot] : slots) unbalanced += slot.inits != 1 || slot.cleanups != 1;
  say("damaged", damaged, "without one init and one cleanup", unbalanced);
}

SCENARIO(request, free_suppresses_the_callback_and_release_does_not) {
  Pair p;
  for (const auto give_up : {ucp_request_free, ucp_request_release}) {
    const Bytes sent = pattern(8);
    Bytes got(8);
    void* receive = ucp_tag_recv_nb(p.b, got.data(), 8, byte_type, 1, whole_tag, on_tag);
    void* send = ucp_tag_send_sync_nb(p.ab, sent.data(), 8, byte_type, 1, on_sent);
    give_up(receive);
    give_up(send);
    progress_until([&] { return got == sent; });
    // The first match is acknowledged before the second.
    void* last = ucp_tag_send_sync_nbx(p.ab, nullptr, 0, 2, Param());
    await_tag(p.b, 2);
    finish(ucp_tag_recv_nbx(p.b, nullptr, 0, 2, whole_tag, Param()), Request::Callback::none);
    finish(last, Request::Callback::none);
    say("callbacks of the receive", take_callbacks(receive), "of the send", take_callbacks(send));
  }
}

SCENARIO(request, a_callback_frees_its_request_and_posts_the_next) {
  struct Chain {
    ucp_worker_h worker;
    Bytes got = Bytes(8);
    int count = 0;

    void post() {
      ucp_request_param_t param{};
      param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
      param.user_data = this;
      param.cb.recv = [](void* request, ucs_status_t, const ucp_tag_recv_info_t*, void* self) {
        ucp_request_free(request);
        ++static_cast<Chain*>(self)->count;
        static_cast<Chain*>(self)->post();
      };
      while (count < 50 && !ucp_tag_recv_nbx(worker, got.data(), 8, 1, whole_tag, &param)) ++count;
    }
  };
  Pair p;
  Chain chain{p.b};
  chain.post();
  for (std::size_t i = 0; i < 50; ++i) send_tag(p.ab, pattern(8, i), 1).wait();
  progress_until([&] { return chain.count == 50; });
  say("the last message", chain.got);
}

SCENARIO(request, in_the_programs_memory) {
  Pair p;
  OwnRequest send(p.context_a);
  OwnRequest receive(p.context_b);
  for (const std::size_t size : sizes) {
    const Bytes sent = pattern(size);
    Bytes got(size);
    void* result = ucp_tag_recv_nbx(p.b, got.data(), size, 4, whole_tag,
                                    Param::tag().request(receive.handle()));
    say("returns its handle", result == receive.handle(), receive.received().status);
    result =
        ucp_tag_send_sync_nbx(p.ab, sent.data(), size, 4, Param::send().request(send.handle()));
    say("returns its handle", result == send.handle());
    say("sent", send.wait());
    receive.wait();
    say("received", receive.received(), got);
    say("callbacks", take_callbacks(send.handle()), take_callbacks(receive.handle()));
  }
  say("the program's parts", send.client_part(), receive.client_part());
}

SCENARIO(request, a_receive_that_completes_at_once_fills_the_programs_request) {
  Pair p;
  OwnRequest receive(p.context_b);
  Bytes got(16);
  send_tag(p.ab, pattern(8), 5).wait();
  await_tag(p.b, 5);
  void* result =
      ucp_tag_recv_nbx(p.b, got.data(), 16, 0, 0, Param::tag().request(receive.handle()));
  say("returns null", result == nullptr, "callbacks", take_callbacks(receive.handle()));
  say("received", receive.received(), got);
}

SCENARIO(request, nbr_calls) {
  Pair p;
  OwnRequest send(p.context_a);
  OwnRequest receive(p.context_b);
  for (const bool is_expected : {true, false}) {
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      const ucs_status_t status =
          ucp_tag_send_nbr(p.ab, sent.data(), size, byte_type, 6, send.handle());
      if (!is_expected) await_tag(p.b, 6);
      require(ucp_tag_recv_nbr(p.b, got.data(), size, byte_type, 6, whole_tag, receive.handle()),
              "ucp_tag_recv_nbr");
      receive.wait();
      say("received", receive.received(), got);
      say("sent", status == UCS_INPROGRESS ? send.wait() : status);
    }
  }
}

SCENARIO(request, immediate_completion_is_forbidden_or_forced) {
  Pair p;
  say("delivers", delivers(p.ab, p.b));
  const Bytes sent = pattern(large);
  Bytes got(8);
  Request send(ucp_tag_send_nbx(p.ab, sent.data(), 8, 1,
                                Param::send().attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
  say("the send has a request", send.handle() != nullptr);
  say("sent", send.wait());
  await_tag(p.b, 1);
  Request receive = receive_tag(p.b, got, 1);
  say("the receive has a request", receive.handle() != nullptr);
  say("received", receive.wait(), got);
  say("a forced large send",
      finish(ucp_tag_send_nbx(p.ab, sent.data(), large, 2,
                              Param::send().attribute(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))));
  say("delivers", delivers(p.ab, p.b));
  ucp_tag_recv_info_t info{};
  say("something else arrived", ucp_tag_probe_nb(p.b, 0, 0, 0, &info) != nullptr);
}

SCENARIO(request, query_gives_the_status) {
  Pair p;
  const Bytes sent = pattern(8);
  Bytes got(8);
  Request send = sending(ucp_tag_send_sync_nbx(p.ab, sent.data(), 8, 1, Param::send()));
  ucp_request_attr_t attr{};
  attr.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE;
  say("pending", ucp_request_query(send.handle(), &attr), attr.status, attr.mem_type);
  receive_tag(p.b, got, 1).wait();
  progress_until([&] { return send.is_done(); });
  say("complete", ucp_request_query(send.handle(), &attr), attr.status);
  send.wait();
}

SCENARIO(request, a_forced_receive_takes_a_message_that_has_arrived) {
  Pair p;
  Bytes got(8);
  send_tag(p.ab, pattern(8), 1).wait();
  await_tag(p.b, 1);
  say("received",
      finish(ucp_tag_recv_nbx(p.b, got.data(), 8, 1, whole_tag,
                              Param::tag().attribute(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))),
      got);
}

}  // namespace
}  // namespace keel::ucp_test
