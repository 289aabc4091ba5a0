// Carries out a peer's commands. A region is looked up again each time that it is touched, so that
// none is touched once it has been deregistered.
#include "core/rma_target.hpp"

#include "core/lifecycle.hpp"
#include "core/output.hpp"

namespace keel::detail {
namespace {

// The memory that a command names, or why it may not have it.
struct Place {
  Verdict verdict = Verdict::done;
  std::byte* address = nullptr;
};

template <class Extent>
Place find_place(const Engine& engine, const RmaCommand& command, const Extent& extent,
                 Rights right) {
  const LocalRegion* region = engine.regions.find(command);
  if (region == nullptr) return {Verdict::invalid_key};
  const Verdict verdict = region->key.check(command.offset, extent, right);
  return {verdict, verdict == Verdict::done ? region->memory.data() + command.offset : nullptr};
}

// A put is refused as a whole: with a bad signal, it writes no data.
std::pair<Place, Place> find_put(const Engine& engine, const RmaCommand& put,
                                 const RmaCommand& signal) {
  const Place data = find_place(engine, put, put.value, Rights::write);
  if (data.verdict != Verdict::done || (put.flags & RmaCommand::has_signal) == 0) return {data, {}};
  const Place word = find_place(engine, signal, signal.atomic(), Rights::write);
  return {word.verdict == Verdict::done ? data : word, word};
}

void note_refusal(RmaTarget& target, Verdict verdict) {
  if (target.first_refusal == Verdict::done) target.first_refusal = verdict;
}

void fire_landing(Connection& connection, RmaLanding::Event event) {
  Engine& engine = connection.engine;
  RmaTarget& target = *connection.target;
  const auto [data, word] = find_put(engine, target.landing, target.landing_signal);
  switch (engine.step<RmaLanding>(target.landing_state, event,
                                  static_cast<std::uint64_t>(connection.id))) {
    case RmaLanding::Action::none:
      return;
    case RmaLanding::Action::signal:
      if (word.address != nullptr) apply_signal(word.address, target.landing_signal.atomic());
      return;
    case RmaLanding::Action::note_refusal:
      return note_refusal(target, data.verdict);
  }
}

void fire_serving(Connection& connection, RmaServing::Event event) {
  static std::array<std::byte, stream_bytes_per_turn> padding;  // zeros, which take no memory
  Engine& engine = connection.engine;
  RmaTarget& target = *connection.target;
  RmaTarget::Answer& answer = target.answers.front();
  const RmaServing::Action action = engine.step<RmaServing>(
      target.serving_state, event, static_cast<std::uint64_t>(connection.id));
  unlist<RegionReader>(target);
  switch (action) {
    case RmaServing::Action::stream: {
      LocalRegion& region = *engine.regions.find(answer.get);
      region.readers.push_back(target);
      const MutableBytes bytes = region.memory.subspan(answer.get.offset, answer.get.value);
      target.serving.data.assign(bytes);
      target.serving.remote_id = answer.packet.request_id;
      connection.streams.push_back(target.serving);
      break;
    }
    case RmaServing::Action::pad: {
      const std::size_t size_bytes = std::min(padding.size(), target.serving.data.remaining());
      target.serving.data.assign(ConstBuffers(padding.data(), size_bytes), size_bytes);
      break;
    }
    case RmaServing::Action::refuse:
      answer.packet.verdict = Verdict::invalid_key;
      [[fallthrough]];
    case RmaServing::Action::answer:
      answer.get.value = 0;
      break;
  }
  engine.schedule(connection);
}

// True if the first answer has gone out.
bool try_answer(Connection& connection) {
  RmaTarget::Answer& answer = connection.target->answers.front();
  ConstBytes payload;
  if (answer.get.value > 0) {
    const Place place = find_place(connection.engine, answer.get, answer.get.value, Rights::read);
    answer.packet.verdict = place.verdict;
    if (place.verdict == Verdict::done) payload = {place.address, answer.get.value};
  }
  if (payload.size() > connection.eager_limit_bytes) {
    fire_serving(connection, RmaServing::Event::start);
    return false;
  }
  return try_send(connection, bytes_of(answer.packet), {&payload, 1},
                  sizeof answer.packet + payload.size());
}

void queue_answer(Connection& connection, const RmaCommand& command, Verdict verdict,
                  std::uint64_t value) {
  RmaTarget& target = *connection.target;
  const bool has_bytes = command.type == PacketType::get && verdict == Verdict::done;
  target.answers.push({{.verdict = verdict,
                        .earlier = std::exchange(target.first_refusal, Verdict::done),
                        .request_id = command.request_id,
                        .value = value},
                       has_bytes ? command : RmaCommand{}});
  if (target.answers.size() == 1) send_answers(connection);
}

void on_put(Connection& connection, const RmaCommand& put, Reader reader) {
  RmaTarget& target = *connection.target;
  RmaCommand signal;
  const bool is_streamed = (put.flags & RmaCommand::streamed) != 0;
  if (((put.flags & RmaCommand::has_signal) != 0 && !reader.read(signal)) ||
      reader.rest().size() != (is_streamed ? 0 : put.value) || (is_streamed && put.value == 0)) {
    return fail_protocol(connection, "a put of the wrong size");
  }
  if (is_streamed) {
    target.landing = put;
    target.landing_signal = signal;
    return fire_landing(connection, RmaLanding::Event::announced);
  }
  const auto [data, word] = find_put(connection.engine, put, signal);
  if (data.verdict != Verdict::done) return note_refusal(target, data.verdict);
  copy_to_region(data.address, reader.rest());
  if (word.address != nullptr) apply_signal(word.address, signal.atomic());
}

void on_atomic(Connection& connection, const RmaCommand& command) {
  const Place place = find_place(connection.engine, command, command.atomic(), Rights::atomic);
  const bool is_allowed = place.verdict == Verdict::done;
  const std::uint64_t before = is_allowed ? apply_atomic(place.address, command.atomic()) : 0;
  if (command.request_id == 0) return note_refusal(*connection.target, place.verdict);
  queue_answer(connection, command, place.verdict, before);
}

}  // namespace

RmaTarget::RmaTarget(Connection& owner) noexcept
    : serving(RequestId{}, owner.engine, Operation::Kind::serving) {
  serving.connection = &owner;
}

void on_command(Connection& connection, Reader reader) {
  RmaCommand command;
  if (!reader.read(command) || (command.type != PacketType::put && !reader.rest().empty())) {
    return fail_protocol(connection, "an RMA command of the wrong size");
  }
  if (!connection.target) connection.target = std::make_unique<RmaTarget>(connection);
  const RmaTarget& target = *connection.target;
  if (!Link::expects_messages(connection.state) ||
      target.landing_state != RmaLanding::State::idle) {
    return fail_protocol(connection, "an RMA command after its CLOSE, or in the middle of a put");
  }
  const bool wants_answer = command.type != PacketType::put && command.request_id != 0;
  if (target.answers.size() >= answer_window + (wants_answer ? 0 : 1)) {
    return fail_protocol(connection, "more RMA commands than it may have answers to come");
  }
  switch (command.type) {
    case PacketType::put:
      return on_put(connection, command, reader);
    case PacketType::atomic:
      return on_atomic(connection, command);
    case PacketType::get:
      return queue_answer(
          connection, command,
          find_place(connection.engine, command, command.value, Rights::read).verdict, 0);
    case PacketType::flush:
      return queue_answer(connection, command, Verdict::done, 0);
    default:
      return fail_protocol(connection, "a packet that changed while it was read");
  }
}

MutableBytes put_landing(Connection& connection) {
  const RmaTarget* target = connection.target.get();
  if (target == nullptr || target->landing_state != RmaLanding::State::landing) return {};
  const Place place = find_put(connection.engine, target->landing, target->landing_signal).first;
  return {place.address, place.verdict == Verdict::done ? target->landing.value : 0};
}

void on_put_stream(Connection& connection, ConstBytes piece) {
  RmaTarget* target = connection.target.get();
  if (target == nullptr || target->landing_state == RmaLanding::State::idle ||
      piece.size() > target->landing.value) {
    return fail_protocol(connection, "more data than its put had announced");
  }
  const MutableBytes place = put_landing(connection);
  if (!place.empty()) {
    if (place.data() != piece.data()) copy_to_region(place.data(), piece);
  } else if (target->landing_state == RmaLanding::State::landing) {
    fire_landing(connection, RmaLanding::Event::refused);
  }
  target->landing.offset += piece.size();
  target->landing.value -= piece.size();
  if (target->landing.value == 0) fire_landing(connection, RmaLanding::Event::last_byte);
}

void send_answers(Connection& connection) {
  RmaTarget& target = *connection.target;
  while (!target.answers.empty()) {
    if (connection.blocked || target.serving_state != RmaServing::State::idle ||
        !try_answer(connection))
      return;
    target.answers.pop();
  }
}

void on_served(Connection& connection) {
  fire_serving(connection, RmaServing::Event::last_byte);
  send_answers(connection);
}

std::shared_ptr<Arena> deregister(Engine& engine, LocalRegion& region) {
  while (!region.readers.empty()) {
    fire_serving(*static_cast<RmaTarget&>(region.readers.front()).serving.connection,
                 RmaServing::Event::deregistered);
  }
  if (Rdma* rdma = engine.platform.rdma()) rdma->remove_region(region.id, region.memory);
  engine.regions.revoke(region);
  if (region.arena && region.has_been_packed) {
    for (Transport* transport : engine.platform.transports()) transport->quiesce_stores();
  }
  return engine.regions.remove(region);
}

}  // namespace keel::detail
