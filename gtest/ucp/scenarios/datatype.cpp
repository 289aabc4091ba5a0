// Scenarios of iov and generic datatypes, in each kind of message.
#include <algorithm>

#include "ucp/scenarios/inbox.hpp"

namespace keel::ucp_test {
namespace {

/// A generic datatype whose packed form is each byte inverted. It counts its calls.
class Inverted {
 public:
  Inverted() {
    const ucp_generic_dt_ops_t ops{start_pack, start, packed_size, pack, unpack, end};
    require(ucp_dt_create_generic(&ops, this, &type_), "ucp_dt_create_generic");
  }
  Inverted(const Inverted&) = delete;
  Inverted& operator=(const Inverted&) = delete;
  ~Inverted() { ucp_dt_destroy(type_); }

  [[nodiscard]] ucp_datatype_t type() const { return type_; }
  [[nodiscard]] int unfinished() const { return unfinished_; }
  /// Like MPICH's, `unpack` then fails for a part of an element.
  void refuse_split_elements(std::size_t element_bytes) {
    refuses_splits_ = true;
    element_bytes_ = element_bytes;
  }
  void fail_unpack() { unpack_status_ = UCS_ERR_IO_ERROR; }

 private:
  struct State {
    Inverted* owner;
    std::uint8_t* data;
    std::size_t size;
  };

  static void invert(const void* from, std::size_t size, void* to) {
    const auto* source = static_cast<const std::uint8_t*>(from);
    for (std::size_t i = 0; i < size; ++i) static_cast<std::uint8_t*>(to)[i] = source[i] ^ 0xffU;
  }
  static void* start(void* context, void* buffer, std::size_t count) {
    auto* self = static_cast<Inverted*>(context);
    ++self->unfinished_;
    return new State{self, static_cast<std::uint8_t*>(buffer), count};
  }
  static void* start_pack(void* context, const void* buffer, std::size_t count) {
    return start(context, const_cast<void*>(buffer), count);
  }
  static std::size_t packed_size(void* state) { return static_cast<State*>(state)->size; }
  static std::size_t pack(void* state, std::size_t offset, void* to, std::size_t limit) {
    const State& s = *static_cast<State*>(state);
    // Like MPI's, it packs whole elements, so it may fill less than it is offered.
    const std::size_t element = s.owner->element_bytes_;
    const std::size_t size =
        std::min(s.size - offset, limit < element ? limit : limit / element * element);
    invert(s.data + offset, size, to);
    return size;
  }
  static ucs_status_t unpack(void* state, std::size_t offset, const void* from, std::size_t size) {
    const State& s = *static_cast<State*>(state);
    if (offset + size > s.size) std::abort();
    if (s.owner->refuses_splits_ && size % s.owner->element_bytes_ != 0)
      return UCS_ERR_MESSAGE_TRUNCATED;
    invert(from, size, s.data + offset);
    return s.owner->unpack_status_;
  }
  static void end(void* state) {
    --static_cast<State*>(state)->owner->unfinished_;
    delete static_cast<State*>(state);
  }

  ucp_datatype_t type_ = 0;
  int unfinished_ = 0;
  bool refuses_splits_ = false;
  std::size_t element_bytes_ = 12;
  ucs_status_t unpack_status_ = UCS_OK;
};

/// The arguments that describe a buffer in one of the datatypes.
struct Typed {
  Typed(Bytes& bytes, ucp_datatype_t datatype)
      : type(datatype), buffer(bytes.data()), count(bytes.size()) {
    if (type != ucp_dt_make_iov()) return;
    // Out of order, and with an empty entry.
    const std::size_t cut = count / 3;
    iov = {{bytes.data() + cut, count - cut}, {bytes.data(), 0}, {bytes.data(), cut}};
    buffer = iov.data();
    count = iov.size();
  }

  ucp_datatype_t type;
  void* buffer;
  std::size_t count;
  std::vector<ucp_dt_iov_t> iov;
};

/// Has `transfer` move each size between each two datatypes.
void for_each_pairing(const std::function<Outcome(const Typed&, const Typed&)>& transfer) {
  Inverted inverted;
  const std::array<std::pair<const char*, ucp_datatype_t>, 3> types{
      {{"contig", byte_type}, {"iov", ucp_dt_make_iov()}, {"generic", inverted.type()}}};
  for (const auto& [from_name, from] : types) {
    for (const auto& [to_name, to] : types) {
      for (const std::size_t size : {24, 30'000, 600'000}) {
        Bytes sent = pattern(size);
        Bytes got(size);
        say(from_name, "to", to_name, transfer({sent, from}, {got, to}), got);
      }
    }
  }
  say("unfinished", inverted.unfinished());
}

SCENARIO(datatype, tags) {
  Pair p;
  for (const bool is_expected : {true, false}) {
    for_each_pairing([&](const Typed& from, const Typed& to) {
      const auto post = is_expected ? ucp_tag_send_sync_nb : ucp_tag_send_nb;
      Request send = sending(post(p.ab, from.buffer, from.count, from.type, 1, on_sent));
      if (!is_expected) await_tag(p.b, 1);
      Request receive(ucp_tag_recv_nb(p.b, to.buffer, to.count, to.type, 1, whole_tag, on_tag));
      require(send.wait().status, "a send");
      return receive.wait();
    });
  }
}

SCENARIO(datatype, active_messages) {
  Pair p;
  Inbox inbox(p.b, Inbox::keep_all, UCP_AM_FLAG_PERSISTENT_DATA);
  for (const std::uint32_t protocol : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
    for_each_pairing([&](const Typed& from, const Typed& to) {
      Request send = sending(ucp_am_send_nbx(p.ab, Inbox::id, nullptr, 0, from.buffer, from.count,
                                             Param::send().type(from.type).flags(protocol)));
      const Outcome outcome = fetch(p.b, inbox.take(), to.buffer, to.count, to.type);
      require(send.wait().status, "a send");
      return outcome;
    });
  }
}

SCENARIO(datatype, streams) {
  Pair p;
  const Endpoint ba(p.b, p.a);
  for_each_pairing([&](const Typed& from, const Typed& to) {
    std::size_t length = 0;
    Request receive(ucp_stream_recv_nb(ba, to.buffer, to.count, to.type, on_stream, &length,
                                       UCP_STREAM_RECV_FLAG_WAITALL));
    require(sending(ucp_stream_send_nb(p.ab, from.buffer, from.count, from.type, on_sent, 0))
                .wait()
                .status,
            "a send");
    return receive.wait();
  });
}

SCENARIO(datatype, a_generic_receive_is_finished_however_it_ends) {
  Pair p;
  Inverted inverted;
  Bytes got(600);
  const auto post = [&] {
    return Request(
        ucp_tag_recv_nb(p.b, got.data(), got.size(), inverted.type(), 1, whole_tag, on_tag));
  };
  for (const std::size_t size : {0, 60, 1200, 600'000}) {
    Request receive = post();
    say("sent", send_tag(p.ab, pattern(size), 1).wait());
    say("received", receive.wait());
    say("unfinished", inverted.unfinished());
  }
  inverted.fail_unpack();
  Request receive = post();
  say("sent", send_tag(p.ab, pattern(600), 1).wait());
  say("with a failing unpack", receive.wait());
  say("unfinished", inverted.unfinished());
}

SCENARIO(datatype, an_empty_message_of_each_type) {
  Pair p;
  Inverted inverted;
  ucp_dt_iov_t unused{};
  for (const ucp_datatype_t type : {ucp_dt_make_contig(16), ucp_dt_make_iov(), inverted.type()}) {
    Request receive(ucp_tag_recv_nb(p.b, &unused, 0, type, 1, whole_tag, on_tag));
    say("sent", sending(ucp_tag_send_nb(p.ab, &unused, 0, type, 1, on_sent)).wait());
    say("received", receive.wait());
  }
  say("unfinished", inverted.unfinished());
}

SCENARIO(datatype, unpack_gets_what_pack_has_made) {
  Pair p;
  Inverted inverted;
  for (const auto& [is_expected, element_bytes] : {std::pair{true, 12}, {false, 12}, {true, 600}}) {
    inverted.refuse_split_elements(element_bytes);
    for (const std::size_t size : {600, 30'000, 1'200'000}) {
      const Bytes sent = pattern(size);
      Bytes got(size);
      Request send = sending(ucp_tag_send_nb(p.ab, sent.data(), size, inverted.type(), 1, on_sent));
      if (!is_expected) await_tag(p.b, 1);
      say("received",
          finish(ucp_tag_recv_nb(p.b, got.data(), size, inverted.type(), 1, whole_tag, on_tag)),
          got);
      say("sent", send.wait());
    }
  }
}

}  // namespace
}  // namespace keel::ucp_test
