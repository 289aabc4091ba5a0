// Scenarios of byte streams.
#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

Request write_stream(ucp_ep_h endpoint, const Bytes& bytes) {
  return sending(ucp_stream_send_nbx(endpoint, bytes.data(), bytes.size(), Param::send()));
}

Outcome read_stream(ucp_ep_h endpoint, Bytes& bytes, std::uint32_t flags, std::size_t unit = 1) {
  std::size_t length = 0;
  Outcome outcome =
      Request(ucp_stream_recv_nbx(endpoint, bytes.data(), bytes.size() / unit, &length,
                                  Param::data().flags(flags).type(ucp_dt_make_contig(unit))))
          .wait();
  outcome.length = outcome.length.value_or(length);
  return outcome;
}

SCENARIO(stream, waitall_ignores_the_senders_boundaries) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  std::vector<Bytes> sent(sizes.size());
  std::vector<Request> sends;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sent[i] = pattern(sizes.at(i), i);
    sends.push_back(write_stream(p.ab, sent[i]));
  }
  for (const std::size_t size : {3, 5, 1000, 2'000'000, 1'052'000}) {
    Bytes got(size);
    say("received", read_stream(ba, got, UCP_STREAM_RECV_FLAG_WAITALL), got);
  }
  for (Request& send : sends) say("sent", send.wait());
}

SCENARIO(stream, a_receive_takes_what_there_is_in_whole_elements) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  const Bytes sent = pattern(400'000);
  for (const std::size_t unit : {1, 8}) {
    Request send = write_stream(p.ab, sent);
    Bytes all;
    bool are_whole = true;
    while (all.size() < sent.size()) {
      Bytes got(70'000);
      const Outcome outcome = read_stream(ba, got, 0, unit);
      require(outcome.status, "a receive");
      are_whole = are_whole && *outcome.length > 0 && *outcome.length % unit == 0;
      all.insert(all.end(), got.begin(), got.begin() + *outcome.length);
    }
    say("received", all, "whole elements", are_whole, send.wait());
  }
}

SCENARIO(stream, half_an_element_completes_nothing) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  Bytes got(64);
  std::size_t length = 0;
  Request receive(
      ucp_stream_recv_nb(ba, got.data(), 8, ucp_dt_make_contig(8), on_stream, &length, 0));
  write_stream(p.ab, pattern(3)).wait();
  say("a later message arrives", delivers(p.ab, p.b));
  say("tested", ucp_stream_recv_request_test(receive.handle(), &length));
  const Bytes rest = pattern(5, 1);
  say("sent", sending(ucp_stream_send_nb(p.ab, rest.data(), 5, byte_type, on_sent, 0)).wait());
  progress_until([&] { return receive.is_done(); });
  say("tested", ucp_stream_recv_request_test(receive.handle(), &length), length);
  say("received", receive.wait(), got);
}

SCENARIO(stream, posted_receives_fill_in_order) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  std::vector<Bytes> got{Bytes(10), Bytes(100'000), Bytes(1)};
  std::vector<Request> receives;
  receives.reserve(got.size());
  std::size_t length = 0;
  for (Bytes& bytes : got) {
    receives.emplace_back(ucp_stream_recv_nb(ba, bytes.data(), bytes.size(), byte_type, on_stream,
                                             &length, UCP_STREAM_RECV_FLAG_WAITALL));
  }
  say("sent", write_stream(p.ab, pattern(100'011)).wait());
  for (std::size_t i = 0; i < got.size(); ++i) say("received", receives[i].wait(), got[i]);
}

SCENARIO(stream, recv_data_lends_the_librarys_buffers) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  std::size_t length = 0;
  say("nothing yet", ucp_stream_recv_data_nb(ba, &length) == nullptr);
  const Bytes sent = pattern(300'000);
  Request send = write_stream(p.ab, sent);
  Bytes all(7);
  say("the start", read_stream(ba, all, UCP_STREAM_RECV_FLAG_WAITALL));
  std::vector<std::pair<std::uint8_t*, std::size_t>> pieces;
  std::size_t total = all.size();
  progress_until([&] {
    void* data = ucp_stream_recv_data_nb(ba, &length);
    if (UCS_PTR_IS_PTR(data)) {
      pieces.emplace_back(static_cast<std::uint8_t*>(data), length);
      total += length;
    }
    return total >= sent.size();
  });
  for (const auto& [data, size] : pieces) {
    all.insert(all.end(), data, data + size);
    ucp_stream_data_release(ba, data);
  }
  say("received", all, send.wait());
}

SCENARIO(stream, two_endpoints_to_one_worker_are_two_streams) {
  Pair p;
  const Endpoint ab2(p.a, p.b);
  const Endpoint ba(p.b, p.a);
  const Endpoint ba2(p.b, p.a);
  const std::array<ucp_ep_h, 4> writers{ab2, p.ab, ba, ba2};
  for (std::size_t i = 0; i < writers.size(); ++i)
    write_stream(writers.at(i), pattern(50, i)).wait();
  for (ucp_ep_h reader : writers) {
    Bytes got(50);
    say("received", read_stream(reader, got, UCP_STREAM_RECV_FLAG_WAITALL), got);
  }
}

SCENARIO(stream, bytes_wait_for_the_receivers_endpoint) {
  Pair p;
  say("sent", write_stream(p.ab, pattern(50)).wait());
  say("a later message arrives", delivers(p.ab, p.b));
  ucp_stream_poll_ep_t ready{};
  say("ready before there is one", ucp_stream_worker_poll(p.b, &ready, 1, 0));
  const Endpoint ba(p.b, p.a);
  Bytes got(50);
  say("received", read_stream(ba, got, UCP_STREAM_RECV_FLAG_WAITALL), got);
}

SCENARIO(stream, worker_poll_names_each_endpoint_with_data_once) {
  Pair p;
  const Endpoint ab2(p.a, p.b);
  const Bytes address = p.a.address();
  std::array<int, 2> marks{1, 2};
  ucp_ep_params_t params = to_address(address);
  params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
  params.user_data = marks.data();
  const Endpoint ba(p.b, params);
  params.user_data = &marks[1];
  const Endpoint ba2(p.b, params);
  std::array<ucp_stream_poll_ep_t, 4> ready{};
  say("ready", ucp_stream_worker_poll(p.b, ready.data(), 4, 0));
  for (ucp_ep_h writer : std::array<ucp_ep_h, 3>{ab2, p.ab, ab2}) {
    write_stream(writer, pattern(10)).wait();
    write_stream(writer, pattern(10)).wait();
    say("a later message arrives", delivers(writer, p.b));
    say("ready", ucp_stream_worker_poll(p.b, ready.data(), 4, 0));
    say("user data", *static_cast<int*>(ready[0].user_data), "is the second", ready[0].ep == ba2);
    say("ready again", ucp_stream_worker_poll(p.b, &ready[1], 3, 0));
    Bytes got(20);
    say("received", read_stream(ready[0].ep, got, UCP_STREAM_RECV_FLAG_WAITALL), got);
  }
}

SCENARIO(stream, closing_ends_a_posted_receive) {
  Pair p;
  Endpoint ba(p.b, p.a);
  Bytes got(8);
  std::size_t length = 0;
  Request receive(ucp_stream_recv_nbx(ba, got.data(), 8, &length, Param::data()));
  say("closed", ba.close());
  say("received", receive.wait());
}

SCENARIO(stream, a_lent_piece_never_spans_two_sends) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  const std::array<std::size_t, 4> lengths{8, 8, 65'536, 100};
  for (const std::size_t size : lengths) write_stream(p.ab, pattern(size)).wait();
  say("a later message arrives", delivers(p.ab, p.b));
  for (const std::size_t size : lengths) {
    std::size_t total = 0;
    progress_until([&] {
      std::size_t length = 0;
      void* data = ucp_stream_recv_data_nb(ba, &length);
      if (!UCS_PTR_IS_PTR(data)) return false;
      ucp_stream_data_release(ba, data);
      return (total += length) >= size;
    });
    say("lent", total);
    if (total != size) return;
  }
}

}  // namespace
}  // namespace keel::ucp_test
