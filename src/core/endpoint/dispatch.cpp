// Checks the shape of each packet that reaches an endpoint, and passes it to its handler.
#include "base/error.hpp"
#include "core/api/worker_impl.hpp"
#include "core/endpoint/active.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/credits.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/receiving.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/endpoint/rma_nic.hpp"
#include "core/endpoint/rma_target.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"
#include "core/endpoint/unexpected.hpp"

namespace keel::detail {
namespace {

// A peer that asks and asks, but never reads, would make the answers pile up without end.
bool can_answer(EndpointImpl& endpoint) {
  constexpr std::size_t least_cap = 65536;
  const std::size_t count = endpoint.controls.size();
  if (count < std::max(endpoint.worker.config.unexpected_messages, least_cap)) return true;
  end_endpoint(endpoint, make_error(Status::limit_reached,
                                    "it has not read {} answers; raise the setting "
                                    "unexpected_messages (KEEL_UNEXPECTED_MESSAGES)",
                                    count));
  return false;
}

void on_rts(EndpointImpl& endpoint, PacketType type, Reader reader) {
  Rts rts{};
  if (!reader.read(rts) || reader.rest().size() != rts.head.header_bytes ||
      rts.head.header_bytes > (type == PacketType::rts_tag ? 0 : max_active_header_bytes)) {
    return fail_protocol(endpoint, "an RTS of the wrong size");
  }
  rts.head.type = type;  // the peer may have changed it since it was first read
  if (!Link::expects_messages(endpoint.state)) {
    return fail_protocol(endpoint, "an RTS after its CLOSE");
  }
  if (!can_answer(endpoint)) return;
  if (type == PacketType::rts_tag) return on_rts_tag(endpoint, rts);
  on_active(endpoint, rts, reader.rest(), {});
}

void on_control(EndpointImpl& endpoint, const Control& packet) {
  switch (packet.type) {
    case PacketType::rtr:
      return on_rtr(endpoint, packet);
    case PacketType::fin:
      return on_fin(endpoint, packet);
    case PacketType::cancel:
      return on_cancel(endpoint, packet);
    case PacketType::credit:
      return on_credit(endpoint, packet.bytes);
    case PacketType::active_credit:
      return on_active_credit(endpoint);
    case PacketType::recall:
      if (can_answer(endpoint)) on_recall(endpoint, packet.bytes);
      return;
    case PacketType::credit_return:
      return on_credit_return(endpoint, packet.bytes);
    case PacketType::close:
      return fire_link(endpoint, Link::Event::peer_close);
    case PacketType::close_ack:
      endpoint.peer_dropped_unhandled_am = packet.outcome != Outcome::done;
      return fire_link(endpoint, Link::Event::peer_ack);
    case PacketType::ping:
      // Nothing may follow a CLOSE_ACK, since the peer need not read it.
      if (endpoint.state == Link::State::acknowledged || !can_answer(endpoint)) return;
      return send_control(endpoint, {.type = PacketType::pong});
    case PacketType::abort:
      endpoint.has_all_messages = true;
      return;
    case PacketType::pong:
    case PacketType::wake:
      return;
    default:
      return fail_protocol(endpoint, "a packet of an unknown or misplaced type");
  }
}

// A packet that cannot be handled would be lost, so its endpoint fails.
template <class Handle>
void handle_or_fail(EndpointImpl& endpoint, Handle handle) {
  if (!try_allocating(handle)) fail_out_of_memory(endpoint);
}

[[gnu::noinline]] void on_other_frame(EndpointImpl& endpoint, ConstBytes frame) {
  const bool may_withdraw = std::exchange(endpoint.may_be_withdrawn, false);
  PacketType type{};
  if (!Reader(frame).read(type)) return fail_protocol(endpoint, "an empty frame");
  if (type == PacketType::rts_tag || type == PacketType::rts_active) {
    return on_rts(endpoint, type, Reader(frame));
  }
  if (type >= PacketType::put && type <= PacketType::flush)
    return on_command(endpoint, Reader(frame));
  if (type == PacketType::answer) return on_answer(endpoint, Reader(frame));
  if (may_withdraw && type == PacketType::refuse && frame.size() == sizeof(Refuse)) {
    return on_withdrawn(endpoint);
  }
  Control packet{};
  if (!Reader(frame).read_last(packet)) {
    return fail_protocol(endpoint, "a packet of an unknown type or the wrong size");
  }
  on_control(endpoint, packet);
}

[[gnu::noinline]] void on_any_frame(EndpointImpl& endpoint, ConstBytes frame) {
  Reader reader(frame);
  MessageHead head{};
  if (!reader.read(head) ||
      (head.type != PacketType::eager_tag && head.type != PacketType::eager_active)) {
    return handle_or_fail(endpoint, [&] { on_other_frame(endpoint, frame); });
  }
  endpoint.may_be_withdrawn = false;
  if (!Link::expects_messages(endpoint.state))
    return fail_protocol(endpoint, "a message after its CLOSE");
  const bool is_tagged = head.type == PacketType::eager_tag;
  ConstBytes header;
  if (head.header_bytes > (is_tagged ? 0 : max_active_header_bytes) ||
      !reader.read(header, head.header_bytes) || reader.rest().size() > max_eager_bytes) {
    return fail_protocol(endpoint, "an eager message of the wrong size");
  }
  if (is_tagged) return on_eager_tag(endpoint, head, reader.rest());
  on_active(endpoint, {head, 0, reader.rest().size(), 0}, header, reader.rest());
}

// Copied whole, it would be stored wide and then loaded in parts, which stalls the processor.
bool read_in_words(Reader& reader, MessageHead& head) {
  std::uint64_t first = 0;
  if (reader.rest().size() < sizeof head || !reader.read(first)) return false;
  static_assert(offsetof(MessageHead, flags) == 1 && offsetof(MessageHead, header_bytes) == 2 &&
                offsetof(MessageHead, tag) == sizeof first);
  head.type = static_cast<PacketType>(first & 0xff);
  head.flags = static_cast<std::uint8_t>(first >> 8);
  head.header_bytes = static_cast<std::uint16_t>(first >> 16);
  return reader.read(head.tag) && reader.read(head.immediate);
}

}  // namespace

[[gnu::flatten]] void EndpointImpl::on_frame(ConstBytes frame) {
  silent_ticks = 0;
  Reader reader(frame);
  MessageHead head{};
  const bool is_usual = read_in_words(reader, head) && reader.rest().size() <= max_eager_bytes &&
                        head.header_bytes == 0 && state == Link::State::open;
  if (is_usual && head.type == PacketType::eager_active) {
    may_be_withdrawn = false;
    return on_active(*this, {head, 0, reader.rest().size(), 0}, reader.rest().first(0),
                     reader.rest());
  }
  if (!is_usual || head.type != PacketType::eager_tag ||
      !try_deliver_at_once(*this, head, reader.rest())) {
    return on_any_frame(*this, frame);
  }
  may_be_withdrawn = false;
  if (account.grant_is_due()) [[unlikely]]
    send_credit(*this);
}

MutableBytes EndpointImpl::landing(StreamId stream) {
  if (stream == StreamId{put_stream}) return put_landing(*this);
  const RequestImpl* get = find_streamed_get(*this, stream);
  return get != nullptr ? get->data.front() : receive_landing(*this, stream);
}

void EndpointImpl::on_stream(StreamId stream, ConstBytes piece) {
  silent_ticks = 0;
  if (stream == StreamId{put_stream}) {
    return handle_or_fail(*this, [&] { on_put_stream(*this, piece); });
  }
  RequestImpl* get = find_streamed_get(*this, stream);
  if (get == nullptr) return on_receive_stream(*this, stream, piece);
  if (piece.size() > get->data.remaining())
    return fail_protocol(*this, "more data than was asked for");
  get->data.write(piece);
}

void EndpointImpl::on_writable() {
  if (blocked) worker.schedule(*this);
}

// What a device has, no cancel and no packet can end, so its request is still there.
void EndpointImpl::on_transfer(std::uint64_t transfer, bool is_done) {
  RequestImpl* operation = worker.requests.find(transfer);
  if (operation != nullptr && operation->kind == RequestImpl::Kind::receive) {
    return on_payload_read(*operation, is_done);
  }
  handle_or_fail(*this, [&] { on_rma_transfer(*initiator, operation, transfer, is_done); });
}

void EndpointImpl::on_failure(const Error& failure) { on_lane_failure(*this, failure); }

}  // namespace keel::detail
