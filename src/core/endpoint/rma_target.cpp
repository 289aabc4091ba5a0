// Carries out a peer's commands. A region is looked up again each time that it is touched, so that
// none is touched once it has been deregistered.
#include "core/endpoint/rma_target.hpp"

#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"

namespace keel::detail {
namespace {

// The memory that a command names, or why it may not have it.
struct Place {
  RmaStatus rma_status = RmaStatus::done;
  std::byte* address = nullptr;
};

template <class Extent>
Place find_place(const WorkerImpl& worker, const RmaCommand& command, const Extent& extent,
                 Rights right) {
  const LocalRegion* region = worker.regions.find(command.region_id, command.nonce);
  if (region == nullptr) return {RmaStatus::invalid_key};
  const RmaStatus rma_status = region->key.check(command.offset, extent, right);
  return {rma_status,
          rma_status == RmaStatus::done ? region->memory.data() + command.offset : nullptr};
}

// A put is refused as a whole: with a bad signal, it writes no data.
std::pair<Place, Place> find_put(const WorkerImpl& worker, const RmaCommand& put,
                                 const RmaCommand& signal) {
  const Place data = find_place(worker, put, put.value, Rights::write);
  if (data.rma_status != RmaStatus::done || (put.flags & RmaCommand::has_signal) == 0)
    return {data, {}};
  const Place word = find_place(worker, signal, signal.atomic(), Rights::write);
  return {word.rma_status == RmaStatus::done ? data : word, word};
}

void note_refusal(RmaTarget& target, RmaStatus rma_status) {
  if (target.first_refusal == RmaStatus::done) target.first_refusal = rma_status;
}

void fire_landing(EndpointImpl& endpoint, RmaLanding::Event event) {
  WorkerImpl& worker = endpoint.worker;
  RmaTarget& target = *endpoint.target;
  const auto [data, word] = find_put(worker, target.landing, target.landing_signal);
  switch (worker.step<RmaLanding>(target.landing_state, event,
                                  static_cast<std::uint64_t>(endpoint.id))) {
    case RmaLanding::Action::none:
      return;
    case RmaLanding::Action::signal:
      if (word.address != nullptr) apply_signal(word.address, target.landing_signal.atomic());
      return;
    case RmaLanding::Action::note_refusal:
      return note_refusal(target, data.rma_status);
  }
}

void fire_serving(EndpointImpl& endpoint, RmaServing::Event event) {
  static std::array<std::byte, stream_bytes_per_turn> padding;  // zeros, which take no memory
  WorkerImpl& worker = endpoint.worker;
  RmaTarget& target = *endpoint.target;
  RmaTarget::Answer& answer = target.answers.front();
  const RmaServing::Action action =
      worker.step<RmaServing>(target.serving_state, event, static_cast<std::uint64_t>(endpoint.id));
  unlist<RegionReader>(target);
  switch (action) {
    case RmaServing::Action::stream: {
      LocalRegion& region = *worker.regions.find(answer.get.region_id, answer.get.nonce);
      region.readers.push_back(target);
      const MutableBytes bytes = region.memory.subspan(answer.get.offset, answer.get.value);
      target.serving.data.assign(bytes);
      target.serving.remote_id = answer.packet.request_id;
      endpoint.streams.push_back(target.serving);
      break;
    }
    case RmaServing::Action::pad: {
      const std::size_t size_bytes = std::min(padding.size(), target.serving.data.remaining());
      target.serving.data.assign(ConstBuffers(padding.data(), size_bytes), size_bytes);
      break;
    }
    case RmaServing::Action::refuse:
      answer.packet.rma_status = RmaStatus::invalid_key;
      [[fallthrough]];
    case RmaServing::Action::answer:
      answer.get.value = 0;
      break;
  }
  worker.schedule(endpoint);
}

// True if the first answer has gone out.
bool try_answer(EndpointImpl& endpoint) {
  RmaTarget::Answer& answer = endpoint.target->answers.front();
  ConstBytes payload;
  if (answer.get.value > 0) {
    const Place place = find_place(endpoint.worker, answer.get, answer.get.value, Rights::read);
    answer.packet.rma_status = place.rma_status;
    if (place.rma_status == RmaStatus::done) payload = {place.address, answer.get.value};
  }
  if (payload.size() > endpoint.eager_limit_bytes) {
    fire_serving(endpoint, RmaServing::Event::start);
    return false;
  }
  return try_send(endpoint, bytes_of(answer.packet), {&payload, 1},
                  sizeof answer.packet + payload.size());
}

void queue_answer(EndpointImpl& endpoint, const RmaCommand& command, RmaStatus rma_status,
                  std::uint64_t value) {
  RmaTarget& target = *endpoint.target;
  const bool has_bytes = command.type == PacketType::get && rma_status == RmaStatus::done;
  target.answers.push({{.rma_status = rma_status,
                        .earlier = std::exchange(target.first_refusal, RmaStatus::done),
                        .request_id = command.request_id,
                        .value = value},
                       has_bytes ? command : RmaCommand{}});
  if (target.answers.size() == 1) send_answers(endpoint);
}

void on_put(EndpointImpl& endpoint, const RmaCommand& put, Reader reader) {
  RmaTarget& target = *endpoint.target;
  RmaCommand signal;
  const bool is_streamed = (put.flags & RmaCommand::streamed) != 0;
  if (((put.flags & RmaCommand::has_signal) != 0 && !reader.read(signal)) ||
      reader.rest().size() != (is_streamed ? 0 : put.value) || (is_streamed && put.value == 0)) {
    return fail_protocol(endpoint, "a put of the wrong size");
  }
  if (is_streamed) {
    target.landing = put;
    target.landing_signal = signal;
    return fire_landing(endpoint, RmaLanding::Event::announced);
  }
  const auto [data, word] = find_put(endpoint.worker, put, signal);
  if (data.rma_status != RmaStatus::done) return note_refusal(target, data.rma_status);
  copy_to_region(data.address, reader.rest());
  if (word.address != nullptr) apply_signal(word.address, signal.atomic());
}

void on_atomic(EndpointImpl& endpoint, const RmaCommand& command) {
  const Place place = find_place(endpoint.worker, command, command.atomic(), Rights::atomic);
  const bool is_allowed = place.rma_status == RmaStatus::done;
  const std::uint64_t before = is_allowed ? apply_atomic(place.address, command.atomic()) : 0;
  if (command.request_id == 0) return note_refusal(*endpoint.target, place.rma_status);
  queue_answer(endpoint, command, place.rma_status, before);
}

}  // namespace

RmaTarget::RmaTarget(EndpointImpl& owner) noexcept
    : serving(RequestId{}, owner.worker, RequestImpl::Kind::serving) {
  serving.endpoint = &owner;
}

void on_command(EndpointImpl& endpoint, Reader reader) {
  RmaCommand command;
  if (!reader.read(command) || (command.type != PacketType::put && !reader.rest().empty())) {
    return fail_protocol(endpoint, "an RMA command of the wrong size");
  }
  if (!endpoint.target) endpoint.target = std::make_unique<RmaTarget>(endpoint);
  const RmaTarget& target = *endpoint.target;
  if (!Link::expects_messages(endpoint.state) || target.landing_state != RmaLanding::State::idle) {
    return fail_protocol(endpoint, "an RMA command after its CLOSE, or in the middle of a put");
  }
  const bool wants_answer = command.type != PacketType::put && command.request_id != 0;
  if (target.answers.size() >= answer_window + (wants_answer ? 0 : 1)) {
    return fail_protocol(endpoint, "more RMA commands than it may have answers to come");
  }
  switch (command.type) {
    case PacketType::put:
      return on_put(endpoint, command, reader);
    case PacketType::atomic:
      return on_atomic(endpoint, command);
    case PacketType::get:
      return queue_answer(
          endpoint, command,
          find_place(endpoint.worker, command, command.value, Rights::read).rma_status, 0);
    case PacketType::flush:
      return queue_answer(endpoint, command, RmaStatus::done, 0);
    default:
      return fail_protocol(endpoint, "a packet that changed while it was read");
  }
}

MutableBytes put_landing(EndpointImpl& endpoint) {
  const RmaTarget* target = endpoint.target.get();
  if (target == nullptr || target->landing_state != RmaLanding::State::landing) return {};
  const Place place = find_put(endpoint.worker, target->landing, target->landing_signal).first;
  return {place.address, place.rma_status == RmaStatus::done ? target->landing.value : 0};
}

void on_put_stream(EndpointImpl& endpoint, ConstBytes piece) {
  RmaTarget* target = endpoint.target.get();
  if (target == nullptr || target->landing_state == RmaLanding::State::idle ||
      piece.size() > target->landing.value) {
    return fail_protocol(endpoint, "more data than its put had announced");
  }
  const MutableBytes place = put_landing(endpoint);
  if (!place.empty()) {
    if (place.data() != piece.data()) copy_to_region(place.data(), piece);
  } else if (target->landing_state == RmaLanding::State::landing) {
    fire_landing(endpoint, RmaLanding::Event::refused);
  }
  target->landing.offset += piece.size();
  target->landing.value -= piece.size();
  if (target->landing.value == 0) fire_landing(endpoint, RmaLanding::Event::last_byte);
}

void send_answers(EndpointImpl& endpoint) {
  RmaTarget& target = *endpoint.target;
  while (!target.answers.empty()) {
    if (endpoint.blocked || target.serving_state != RmaServing::State::idle ||
        !try_answer(endpoint))
      return;
    target.answers.pop();
  }
}

void on_served(EndpointImpl& endpoint) {
  fire_serving(endpoint, RmaServing::Event::last_byte);
  send_answers(endpoint);
}

std::shared_ptr<Arena> deregister(WorkerImpl& worker, LocalRegion& region) {
  while (!region.readers.empty()) {
    fire_serving(*static_cast<RmaTarget&>(region.readers.front()).serving.endpoint,
                 RmaServing::Event::deregistered);
  }
  worker.platform.remove_region(region.id, region.memory);
  worker.regions.revoke(region);
  if (region.arena && region.has_been_packed) worker.platform.quiesce_stores();
  return worker.regions.remove(region);
}

}  // namespace keel::detail
