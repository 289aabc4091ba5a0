// Scenarios of tagged messages.
#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

SCENARIO(tag, expected_and_unexpected) {
  Pair p;
  for (const bool is_expected : {true, false}) {
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      Bytes got(size + 5);
      Request send = send_tag(p.ab, sent, 7);
      if (!is_expected) say("probed", await_tag(p.b, 7).length);
      say("received", receive_tag(p.b, got, 7).wait(), got);
      say("sent", send.wait());
    }
  }
}

SCENARIO(tag, masks_use_all_64_bits) {
  Pair p;
  const Bytes sent = pattern(8);
  Bytes got(8);
  const std::array<ucp_tag_t, 4> tags{0x8000'0000'0000'0001, 1, whole_tag, 0x1234'0000'0000};
  for (const ucp_tag_t tag : tags) say("sent", send_tag(p.ab, sent, tag).wait());
  await_tag(p.b, tags.back());
  say("exact", receive_tag(p.b, got, 1).wait());
  say("middle bits", receive_tag(p.b, got, 0x1234'ffff'ffff, 0xffff'0000'0000).wait());
  say("any", receive_tag(p.b, got, 99, 0).wait());
  say("top bit", receive_tag(p.b, got, whole_tag, ucp_tag_t{1} << 63).wait());
}

SCENARIO(tag, messages_match_in_order) {
  Pair p;
  std::vector<Bytes> sent(20);
  std::vector<Request> sends;
  for (std::size_t i = 0; i < sent.size(); ++i) {
    sent[i] = pattern(i % 4 == 1 ? 200'000 + i : i * 300, i);
    sends.push_back(send_tag(p.ab, sent[i], i % 3));
  }
  for (const Bytes& bytes : sent) {
    Bytes got(bytes.size());
    say("received", receive_tag(p.b, got, 0, 0).wait(), got);
  }
  for (Request& send : sends) require(send.wait().status, "a send");
}

SCENARIO(tag, sync_waits_for_the_match) {
  Pair p;
  for (const bool is_old : {false, true}) {
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      Request send =
          sending(is_old ? ucp_tag_send_sync_nb(p.ab, sent.data(), size, byte_type, 1, on_sent)
                         : ucp_tag_send_sync_nbx(p.ab, sent.data(), size, 1, Param::send()));
      await_tag(p.b, 1);
      progress_a_while();
      say("done before the match", send.is_done());
      say("received", receive_tag(p.b, got, 1).wait(), got);
      say("sent", send.wait());
    }
  }
}

SCENARIO(tag, probe_removes_a_message) {
  Pair p;
  ucp_tag_recv_info_t info{};
  say("found in an empty queue", ucp_tag_probe_nb(p.b, 0, 0, 1, &info) != nullptr);
  for (const bool is_old : {false, true}) {
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      Request send = send_tag(p.ab, sent, 0x51);
      await_tag(p.b, 0x51);
      ucp_tag_message_h message = ucp_tag_probe_nb(p.b, 0x50, 0xf0, 1, &info);
      say("removed", info.sender_tag, info.length);
      say("found again", ucp_tag_probe_nb(p.b, 0, 0, 0, &info) != nullptr);
      Request receive(
          is_old ? ucp_tag_msg_recv_nb(p.b, got.data(), size, byte_type, message, on_tag)
                 : ucp_tag_msg_recv_nbx(p.b, got.data(), size, message,
                                        Param::tag().attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
      say("received", receive.wait(), got);
      say("sent", send.wait());
    }
  }
}

SCENARIO(tag, truncation_fails_only_the_receiver) {
  Pair p;
  for (const bool is_expected : {true, false}) {
    for (const std::size_t size : {std::size_t{100}, std::size_t{50'000}, large}) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      Request send = send_tag(p.ab, sent, 1);
      if (!is_expected) await_tag(p.b, 1);
      say("received",
          finish(ucp_tag_recv_nbx(p.b, got.data(), size / 2, 1, whole_tag, Param::tag())));
      say("beyond the buffer", digest(got.data() + size / 2, size / 2));
      say("sent", send.wait());
    }
  }
  say("still delivers", delivers(p.ab, p.b));
}

SCENARIO(tag, cancel_ends_only_an_unmatched_receive) {
  Pair p;
  Bytes got(large);
  Request receive = receive_tag(p.b, got, 1);
  ucp_request_cancel(p.b, receive.handle());
  ucp_request_cancel(p.b, receive.handle());
  say("cancelled", receive.wait());

  const Bytes sent = pattern(large);
  Request send = sending(ucp_tag_send_sync_nbx(p.ab, sent.data(), large, 1, Param::send()));
  ucp_request_cancel(p.a, send.handle());
  await_tag(p.b, 1);
  ucp_request_cancel(p.a, send.handle());
  progress_a_while();
  say("a cancelled send is done", send.is_done());
  receive = receive_tag(p.b, got, 1);
  ucp_request_cancel(p.b, receive.handle());
  say("matched before its cancel", receive.wait(), got);
  say("sent", send.wait());
}

SCENARIO(tag, cancel_completes_inside_the_call) {
  Pair p;
  Bytes got(8);
  Request receive = receive_tag(p.b, got, 1);
  ucp_request_cancel(p.b, receive.handle());
  say("done", receive.is_done());
  say("cancelled", receive.wait());
}

SCENARIO(tag, deprecated_calls) {
  Pair p;
  for (const bool is_expected : {true, false}) {
    for (const std::size_t size : sizes) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      const ucp_datatype_t words = ucp_dt_make_contig(4);
      Request send = sending(ucp_tag_send_nb(p.ab, sent.data(), size / 4, words, 3, on_sent));
      if (!is_expected) await_tag(p.b, 3);
      Request receive(ucp_tag_recv_nb(p.b, got.data(), size / 4, words, 3, whole_tag, on_tag));
      progress_until([&] { return ucp_request_is_completed(receive.handle()) != 0; });
      ucp_tag_recv_info_t info{};
      say("tested", ucp_request_test(receive.handle(), &info));
      say("information", info.sender_tag, info.length);
      say("received", receive.wait(), got);
      say("sent", send.wait());
    }
  }
}

SCENARIO(tag, a_worker_sends_to_itself) {
  const Context context;
  const Worker worker(context);
  const Endpoint self(worker, worker);
  for (const std::size_t size : sizes) say("delivers", size, delivers(self, worker, size));
}

SCENARIO(tag, hints_change_no_result) {
  Pair p;
  const Memory source(p.context_a, large);
  const Bytes sent = pattern(large);
  std::copy(sent.begin(), sent.end(), source.data());
  for (const std::uint32_t hint :
       {UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_MULTI_SEND, UCP_OP_ATTR_FIELD_MEMORY_TYPE}) {
    for (const std::size_t size : {std::size_t{8}, large}) {
      Bytes got(size);
      Request send = sending(ucp_tag_send_nbx(p.ab, source.data(), size, 1,
                                              Param::send().attribute(hint).memory(source)));
      say("received", receive_tag(p.b, got, 1).wait(), got);
      say("sent", send.wait());
    }
  }
}

SCENARIO(tag, small_sends_complete_however_many_wait_for_a_receive) {
  Pair p;
  const Bytes sent = pattern(1000);
  Bytes got(sent.size());
  for (ucp_tag_t tag = 0; tag < 20'000; ++tag)
    require(send_tag(p.ab, sent, tag).wait().status, "a send");
  say("the last", receive_tag(p.b, got, 19'999).wait(), got);
  for (ucp_tag_t tag = 0; tag < 19'999; ++tag)
    require(receive_tag(p.b, got, tag).wait().status, "a receive");
}

}  // namespace
}  // namespace keel::ucp_test
