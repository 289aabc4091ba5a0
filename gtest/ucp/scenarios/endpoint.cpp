// Scenarios of endpoints that are made from a worker's address.
#include <cstring>

#include "ucp/scenarios/inbox.hpp"

namespace keel::ucp_test {
namespace {

SCENARIO(endpoint, two_to_one_address_are_distinct) {
  Pair p;
  const Endpoint second(p.a, p.b);
  say("distinct", static_cast<ucp_ep_h>(second) != p.ab);
  say("deliver", delivers(p.ab, p.b), delivers(second, p.b));
  say("closed", p.ab.close());
  say("the other delivers", delivers(second, p.b, large));
}

SCENARIO(endpoint, the_peer_sends_on_after_a_close) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  say("deliver", delivers(p.ab, p.b), delivers(ba, p.a));
  say("closed", p.ab.close());
  progress_a_while();
  say("the peer delivers", delivers(ba, p.a));
  const Endpoint again(p.a, p.b);
  say("a new one delivers", delivers(again, p.b));
}

SCENARIO(endpoint, each_way_of_closing_delivers_what_was_sent) {
  const std::array<std::function<ucs_status_t(ucp_ep_h)>, 4> ways{
      [](ucp_ep_h ep) { return finish(ucp_ep_close_nbx(ep, Param::send())); },
      [](ucp_ep_h ep) {
        return finish(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH), Request::Callback::none);
      },
      [](ucp_ep_h ep) { return finish(ucp_disconnect_nb(ep), Request::Callback::none); },
      [](ucp_ep_h ep) { return ucp_ep_destroy(ep), UCS_OK; }};
  for (const auto& close : ways) {
    Pair p;
    const Bytes sent = pattern(500);
    std::vector<Request> sends;
    sends.reserve(200);
    for (ucp_tag_t tag = 0; tag < 200; ++tag) sends.push_back(send_tag(p.ab, sent, tag));
    while_serving(p.b, [&] { say("closed", close(p.ab.release())); });
    for (Request& send : sends) require(send.wait().status, "a send");
    int intact = 0;
    for (ucp_tag_t tag = 0; tag < 200; ++tag) {
      Bytes got(sent.size());
      intact += receive_tag(p.b, got, tag).wait().status == UCS_OK && got == sent;
    }
    say("intact", intact);
  }
}

SCENARIO(endpoint, a_flush_covers_messages) {
  Pair p;
  const Bytes sent = pattern(1000);
  std::vector<Request> sends;
  sends.reserve(3000);
  for (ucp_tag_t tag = 0; tag < 3000; ++tag) sends.push_back(send_tag(p.ab, sent, tag));
  say("flushed", finish(ucp_ep_flush_nbx(p.ab, Param::send())));
  int pending = 0;
  for (const Request& send : sends) pending += !send.is_done();
  say("sends still pending", pending);
  const Paused stopped(p.a);
  Bytes got(sent.size());
  for (ucp_tag_t tag = 0; tag < 3000; ++tag)
    require(receive_tag(p.b, got, tag).wait().status, "a receive");
  say("all arrived without the sender", got);
  for (Request& send : sends) send.wait();
}

SCENARIO(endpoint, addresses_identify_workers) {
  Pair p;
  const auto uid = [](void* address) {
    ucp_worker_address_attr_t attr{UCP_WORKER_ADDRESS_ATTR_FIELD_UID, 0};
    require(ucp_worker_address_query(static_cast<ucp_address_t*>(address), &attr), "a query");
    return attr.worker_uid;
  };
  ucp_worker_attr_t attr{};
  attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
  say("queried", ucp_worker_query(p.b, &attr));
  say("same", uid(attr.address) == uid(p.b.address().data()), "other",
      uid(attr.address) == uid(p.a.address().data()));
  // An address comes with no length, so what follows it must not matter.
  Bytes padded(attr.address_length + 100, 0xff);
  std::memcpy(padded.data(), attr.address, attr.address_length);
  ucp_worker_release_address(p.b, attr.address);
  const Endpoint endpoint(p.a, to_address(padded));
  say("delivers", delivers(endpoint, p.b));
  const Memory memory(p.context_b, 64);
  Bytes packed = memory.key();
  packed.resize(packed.size() + 100, 0xff);
  Bytes got = pattern(64);
  say("get",
      finish(ucp_get_nbx(endpoint, got.data(), 64, memory.address(), Key(endpoint, packed),
                         Param::send())),
      got);
}

SCENARIO(endpoint, queries) {
  Pair p;
  const Bytes address = p.b.address();
  ucp_ep_params_t params = to_address(address);
  params.field_mask |= UCP_EP_PARAM_FIELD_NAME;
  params.name = "mine";
  const Endpoint endpoint(p.a, params);
  say("delivers", delivers(endpoint, p.b));
  ucp_ep_attr_t attr{};
  attr.field_mask = UCP_EP_ATTR_FIELD_NAME;
  say("name", ucp_ep_query(endpoint, &attr));
  say("has one", attr.name[0] != 0);
  attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
  say("socket address", ucp_ep_query(endpoint, &attr));
  say("prints", !printed([&](FILE* out) { ucp_ep_print_info(endpoint, out); }).empty());
  const ucp_ep_params_t nothing{};
  ucp_ep_h none = nullptr;
  say("without a destination", ucp_ep_create(p.a, &nothing, &none));
}

SCENARIO(endpoint, a_forced_close_needs_an_error_mode) {
  Pair p;
  say("closed", finish(ucp_ep_close_nbx(p.ab, Param::send().flags(UCP_EP_CLOSE_FLAG_FORCE))));
  say("delivers", delivers(p.ab, p.b));
}

SCENARIO(endpoint, flushed_messages_outlive_their_sender) {
  const Context context;
  const Worker receiver(context);
  {
    const Worker sender(context);
    const Endpoint endpoint(sender, receiver);
    say("sent", send_tag(endpoint, pattern(500), 1).wait());
  }
  progress_a_while();
  Bytes got(500);
  say("received", receive_tag(receiver, got, 1).wait(), got);
}

SCENARIO(endpoint, a_flush_does_not_wait_for_a_match) {
  Pair p;
  const Bytes sent = pattern(large);
  Bytes got(large);
  Request rendezvous = send_tag(p.ab, sent, 1);
  Request sync = sending(ucp_tag_send_sync_nbx(p.ab, sent.data(), 8, 2, Param::send()));
  say("flushed", finish(ucp_ep_flush_nbx(p.ab, Param::send())));
  say("the worker", finish(ucp_worker_flush_nbx(p.a, Param::send())));
  say("received", receive_tag(p.b, got, 2).wait());
  say("received", receive_tag(p.b, got, 1).wait(), got);
  say("sent", sync.wait(), rendezvous.wait());
}

SCENARIO(endpoint, a_flush_covers_a_large_eager_message) {
  Pair p;
  Inbox inbox(p.b);
  const Bytes sent = pattern(large);
  Request send = send_am(p.ab, {}, sent, UCP_AM_SEND_FLAG_EAGER);
  say("flushed", finish(ucp_ep_flush_nbx(p.ab, Param::send())));
  say("the send is done", send.is_done());
  say("arrived", inbox.take().payload);
  say("sent", send.wait());
}

SCENARIO(endpoint, a_flush_covers_a_stream) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  const Bytes sent = pattern(large);
  Request send = sending(ucp_stream_send_nbx(p.ab, sent.data(), large, Param::send()));
  say("flushed", finish(ucp_ep_flush_nbx(p.ab, Param::send())));
  say("the send is done", send.is_done());
  say("sent", send.wait());
  const Paused stopped(p.a);
  Bytes got(large);
  std::size_t length = 0;
  say("received",
      finish(ucp_stream_recv_nbx(ba, got.data(), large, &length,
                                 Param::data().flags(UCP_STREAM_RECV_FLAG_WAITALL))),
      got);
}

}  // namespace
}  // namespace keel::ucp_test
