// Scenarios of active messages.
#include "ucp/scenarios/inbox.hpp"

namespace keel::ucp_test {
namespace {

const Bytes am_header = pattern(24, 1);

SCENARIO(am, the_library_chooses_the_protocol) {
  Pair p;
  Inbox inbox(p.b);
  for (const std::size_t size : sizes) {
    const Bytes sent = pattern(size);
    Request send = send_am(p.ab, am_header, sent, 0);
    Arrival got = inbox.take();
    if (got.is_rendezvous()) {
      got.payload.resize(got.length);
      require(fetch(p.b, got, got.payload.data(), got.length).status, "ucp_am_recv_data_nbx");
    }
    say("arrived", got.header, got.payload, "reply_ep", got.has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP));
    say("sent", send.wait());
  }
}

SCENARIO(am, eager_arrives_whole_and_in_order) {
  Pair p;
  Inbox inbox(p.b);
  std::deque<Bytes> sent;
  std::vector<Request> sends;
  for (std::size_t i = 0; i < 2 * sizes.size(); ++i) {
    sent.push_back(pattern(sizes.at(i % sizes.size()), i));
    sends.push_back(send_am(p.ab, am_header, sent.back(), UCP_AM_SEND_FLAG_EAGER));
  }
  for (Request& send : sends) {
    const Arrival got = inbox.take();
    say("rendezvous", got.is_rendezvous(), got.header, got.payload, send.wait());
  }
}

SCENARIO(am, a_rendezvous_is_received_later) {
  Pair p;
  Inbox inbox(p.b);
  for (const std::size_t size : {std::size_t{8}, std::size_t{50'000}, large}) {
    const Bytes sent = pattern(size);
    Request send = send_am(p.ab, am_header, sent, UCP_AM_SEND_FLAG_RNDV);
    const Arrival got = inbox.take();
    progress_a_while();
    say("rendezvous", got.is_rendezvous(), "data", got.has(UCP_AM_RECV_ATTR_FLAG_DATA), got.header,
        got.length, "sent already", send.is_done());
    Bytes buffer(size);
    say("received", fetch(p.b, got, buffer.data(), buffer.size()), buffer);
    say("sent", send.wait());
  }
}

SCENARIO(am, a_rendezvous_is_received_inside_the_handler) {
  Pair p;
  const Bytes sent = pattern(large);
  for (const ucs_status_t answer : {UCS_OK, UCS_INPROGRESS}) {
    Bytes buffer(large);
    void* receive = nullptr;
    Inbox inbox(p.b, [&](const Arrival& got) {
      receive = ucp_am_recv_data_nbx(p.b, got.data, buffer.data(), large, Param::data());
      return answer;
    });
    Request send = send_am(p.ab, am_header, sent, UCP_AM_SEND_FLAG_RNDV);
    inbox.take();
    say("received", finish(receive), buffer);
    say("sent", send.wait());
  }
}

SCENARIO(am, the_sender_learns_what_became_of_a_rendezvous) {
  Pair p;
  const Bytes sent = pattern(100'000);
  for (const ucs_status_t answer : {UCS_OK, UCS_INPROGRESS, UCS_ERR_REJECTED, UCS_ERR_IO_ERROR}) {
    Inbox inbox(p.b, [&](const Arrival&) { return answer; });
    Request send = send_am(p.ab, am_header, sent, UCP_AM_SEND_FLAG_RNDV);
    const Arrival got = inbox.take();
    if (answer == UCS_INPROGRESS) ucp_am_data_release(p.b, got.data);
    say("answered", answer, "sent", send.wait());
  }
}

SCENARIO(am, kept_data_stays_in_place_and_aligned) {
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
  params.am_alignment = 64;
  Pair p(context_params(), params);
  Inbox inbox(p.b, Inbox::keep_all, UCP_AM_FLAG_PERSISTENT_DATA);
  std::vector<Arrival> kept;
  for (const std::size_t size : {1, 8, 3000, 50'000, 500'000, 100}) {
    send_am(p.ab, pattern(size % 13), pattern(size, size), UCP_AM_SEND_FLAG_EAGER).wait();
    kept.push_back(inbox.take());
  }
  // This reuses every buffer that the transport has.
  for (int i = 0; i < 300; ++i)
    require(delivers(p.ab, p.b, 8000) ? UCS_OK : UCS_ERR_IO_ERROR, "a send");
  for (const Arrival& got : kept) {
    say("data", got.has(UCP_AM_RECV_ATTR_FLAG_DATA), digest(got.data, got.length), "misaligned by",
        reinterpret_cast<std::uintptr_t>(got.data) % 64);
    ucp_am_data_release(p.b, got.data);
  }
}

SCENARIO(am, kept_eager_data_is_received_like_a_rendezvous) {
  Pair p;
  Inbox inbox(p.b, Inbox::keep_all, UCP_AM_FLAG_PERSISTENT_DATA);
  for (const std::size_t size : {8, 3000, 500'000}) {
    send_am(p.ab, am_header, pattern(size), UCP_AM_SEND_FLAG_EAGER).wait();
    Bytes buffer(size);
    say("received", fetch(p.b, inbox.take(), buffer.data(), size), buffer);
  }
}

SCENARIO(am, reply_ep_reaches_a_peer_that_was_never_connected_to) {
  Pair p;
  Inbox replies(p.a);
  void* reply = nullptr;
  Inbox requests(p.b, [&](const Arrival& got) {
    reply = ucp_am_send_nbx(got.param.reply_ep, Inbox::id, nullptr, 0, am_header.data(), 16,
                            Param::send().flags(UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER));
    return UCS_OK;
  });
  ucp_ep_h first = nullptr;
  for (const std::uint32_t protocol : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
    say("sent", send_am(p.ab, am_header, pattern(100), UCP_AM_SEND_FLAG_REPLY | protocol).wait());
    const Arrival got = requests.take();
    if (first == nullptr) first = got.param.reply_ep;
    say("reply_ep", got.has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP), "same", got.param.reply_ep == first);
    const Arrival answer = replies.take();
    say("reply", finish(reply), answer.payload, "on the first endpoint",
        answer.param.reply_ep == p.ab);
  }
  say("carries tags", delivers(first, p.a));
}

SCENARIO(am, reply_ep_is_the_programs_own_endpoint) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  Inbox inbox(p.b);
  send_am(p.ab, am_header, {}, UCP_AM_SEND_FLAG_REPLY).wait();
  say("same", inbox.take().param.reply_ep == ba);
}

SCENARIO(am, the_longest_header_arrives) {
  Pair p;
  Inbox inbox(p.b);
  ucp_worker_attr_t attr{};
  attr.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
  say("queried", ucp_worker_query(p.a, &attr));
  say("at least 1000", attr.max_am_header >= 1000);
  const Bytes header = pattern(attr.max_am_header);
  for (const std::size_t size : {0, 8, 100'000}) {
    say("sent",
        send_am(p.ab, header, pattern(size), UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY)
            .wait());
    const Arrival got = inbox.take();
    say("header intact", got.header == header, got.payload);
  }
}

SCENARIO(am, deprecated_calls) {
  struct Seen {
    std::string payload;
    ucp_ep_h reply_ep = nullptr;
    void* kept = nullptr;
  } seen;
  const auto handler = [](void* arg, void* data, std::size_t length, ucp_ep_h ep, unsigned flags) {
    const bool may_keep = (flags & UCP_CB_PARAM_FLAG_DATA) != 0;
    *static_cast<Seen*>(arg) = {digest(data, length), ep, may_keep ? data : nullptr};
    return may_keep ? UCS_INPROGRESS : UCS_OK;
  };
  Pair p;
  for (const std::uint16_t id : std::array<std::uint16_t, 2>{0, 1000}) {
    say("set", ucp_worker_set_am_handler(p.b, id, handler, &seen, UCP_AM_FLAG_WHOLE_MSG));
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      seen = {};
      Request send = sending(ucp_am_send_nb(p.ab, id, sent.data(), size, byte_type, on_sent,
                                            id == 0 ? 0 : UCP_AM_SEND_REPLY));
      progress_until([&] { return !seen.payload.empty(); });
      say("arrived", seen.payload, "reply_ep", seen.reply_ep != nullptr, send.wait());
      say("kept data intact", seen.kept == nullptr || digest(seen.kept, size) == seen.payload);
      if (seen.kept != nullptr) ucp_am_data_release(p.b, seen.kept);
    }
  }
}

}  // namespace
}  // namespace keel::ucp_test
