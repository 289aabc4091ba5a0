// Fuzzes both sides of the handshake on several lanes at once. It knows the secrets, so it gets
// past the proofs, and it checks that no lane gets in without one.
#include "fuzz/input.hpp"

namespace keel::detail::scripted {
namespace {

constexpr std::string_view key = "key";

class HandshakeFuzzer {
 public:
  explicit HandshakeFuzzer(Input& input) : input_(input) {
    const auto handler = [this](const Applicant& applicant) {
      endpoints_.push_back(applicant.endpoint);
      if (input_.one_in(4)) call_worker();
      return !input_.one_in(4);
    };
    listener_ = worker_.listen(":0", handler, {.key = key}).value();
  }

  void run() {
    bystander_.wire->frames.clear();
    while (input_.has_more()) {
      take_a_step();
      rig_.run();
      adopt_dialed_lanes();
      for (Side& side : sides_) listen_to(side);
    }
    require(bystander_.unheard().empty() && bystander_.exchanges_messages(),
            "another endpoint has been disturbed");
    wind_down();
    ledger_.require_each_completed_once();
  }

 private:
  struct Side {
    Party party;
    bool is_client;
    bool has_proved = false;
    bool was_answered = false;
    bool has_proved_hello = false;
  };

  void take_a_step() {
    const std::size_t choice = input_.below(16);
    if (choice < 2) return arrive();
    if (choice < 4) return call_worker();
    if (choice == 4) return rig_.pass(std::chrono::milliseconds(100 * input_.below(16)));
    if (sides_.empty()) return;
    Side& side = input_.among(sides_);
    if (choice < 11) return side.is_client ? act_as_client(side) : act_as_server(side);
    if (choice == 11) return side.party.say_frame(input_.damage(any_other_frame()));
    if (choice == 12) return side.party.make_room();
    if (choice == 13) side.party.wire->takes_frames = false;
    if (choice == 14) side.party.stream(0, Bytes(1));
    if (choice == 15) side.party.fail(input_.one_in(2) ? Status::unreachable : Status::peer_failed);
  }

  void arrive() {
    const std::array acceptors{&rig_.platform->tcp.workers_acceptor,
                               &rig_.platform->tcp.listeners_acceptor,
                               &rig_.platform->shm.workers_acceptor};
    const LaneAcceptor& acceptor = *input_.among(acceptors);
    if (acceptor) sides_.push_back({Party::arriving(rig_, acceptor), true});
  }

  void adopt_dialed_lanes() {
    for (ScriptedTransport* transport : {&rig_.platform->shm, &rig_.platform->tcp}) {
      for (const auto& wire : std::exchange(transport->dialed, {})) {
        if (wire != bystander_.wire) sides_.push_back({Party(rig_, wire), false});
      }
    }
  }

  static void listen_to(Side& side) {
    if (side.party.wire->frames.empty()) return;
    for (const Bytes& frame : std::exchange(side.party.wire->frames, {})) {
      const auto type = static_cast<PacketType>(frame.front());
      Transcript& transcript = side.party.transcript;
      if (type == PacketType::hello) (void)Reader(frame).read(transcript.hello);
      if (type == PacketType::challenge) (void)Reader(frame).read(transcript.challenge);
      side.was_answered |= type == PacketType::challenge || type == PacketType::request;
      require(side.has_proved || (type <= PacketType::refuse && type != PacketType::accept),
              "the worker talks to a side that has not proved itself");
    }
  }

  Token any_incarnation() {
    const std::array all{known_[0].incarnation, known_[1].incarnation, rig_.identity.incarnation,
                         Token{}};
    return input_.among(all);
  }
  Token secret_for(const Side& side) const {
    const Transcript& transcript = side.party.transcript;
    if (side.is_client) {
      return transcript.challenge.listener_id == 0 ? rig_.identity.secret : secret_of_key(key);
    }
    const bool is_for_listener =
        transcript.hello.server == Token{} || transcript.hello.listener_id != 0;
    if (is_for_listener) return secret_of_key(key);
    return known_.at(transcript.hello.server == known_[0].incarnation ? 0 : 1).secret;
  }

  // Whatever damage is done to the opening packets, the proofs are made over what was sent.
  template <WireStruct Packet>
  void say_opening(Side& side, Packet& packet, ConstBytes tail) {
    const Bytes frame = input_.damage(frame_of(packet, tail));
    (void)Reader(frame).read(packet);
    side.party.say_frame(frame);
  }
  void say_proof(Side& side, const Bytes& honest) {
    const Bytes frame = input_.damage(honest);
    side.has_proved |= frame == honest;
    side.party.say_frame(frame);
  }

  void act_as_client(Side& side) {
    Transcript& transcript = side.party.transcript;
    if (!side.was_answered) {
      transcript.hello = {
          .client = any_incarnation(),
          .server = input_.one_in(4) ? any_incarnation() : rig_.identity.incarnation,
          .listener_id = input_.one_in(2) ? static_cast<std::uint64_t>(listener_) : 0};
      if (input_.one_in(2)) {
        const Token secret = input_.one_in(2) ? rig_.identity.secret : secret_of_key(key);
        transcript.hello.proof = transcript.hello_proof(secret);
        side.has_proved_hello = true;
      }
      return say_opening(side, transcript.hello, {});
    }
    const Bytes greeting(input_.one_in(8) ? max_greeting_bytes + input_.below(2) : 0);
    ConnectRequest request{.epoch = input_.near({1, 2, 3, 0}),
                           .previous_epoch = input_.below(8),
                           .budget_bytes = input_.near({0, UINT64_MAX}),
                           .kept = {input_.below(4), input_.below(4)}};
    request.proof = transcript.proof(secret_for(side), request, greeting);
    say_proof(side, frame_of(request, greeting));
  }

  void act_as_server(Side& side) {
    Transcript& transcript = side.party.transcript;
    if (side.was_answered) {
      return say_proof(side, frame_of(side.party.make_accept(secret_for(side), input_.below(4),
                                                             input_.near({0, UINT64_MAX}))));
    }
    const bool chooses = transcript.hello.server == Token{} || input_.one_in(8);
    transcript.challenge = {
        .flags = input_.one_in(8) ? Challenge::introduction_only : std::uint8_t{},
        .server = chooses ? any_incarnation() : transcript.hello.server,
        .listener_id = 1};
    Bytes locators;
    while (input_.one_in(2)) {
      append_locators(locators, {{static_cast<TransportId>(input_.below(4)), input_.bytes(4)}});
    }
    say_opening(side, transcript.challenge, locators);
  }

  Bytes any_other_frame() {
    const std::size_t choice = input_.below(5);
    if (choice == 0) return frame_of(Refuse{.reason = static_cast<Refusal>(input_.below(9))});
    if (choice == 1) return frame_of(Control{.type = PacketType::close});
    if (choice == 2) return frame_of(Control{.type = PacketType::close_ack});
    if (choice == 3) return frame_of(Control{.type = PacketType::ping});
    return input_.bytes(80);
  }

  void call_worker() {
    const std::size_t choice = input_.below(8);
    ConnectOptions options{.key = key};
    if (input_.one_in(4)) options.deadline.at = worker_.now() + std::chrono::seconds(1);
    if (choice == 0) endpoints_.push_back(worker_.connect("somewhere:1", options).value());
    if (choice == 1 || choice == 2) {
      const Address address =
          pack_address({input_.among(known_), {{TransportId::shm, {}}, {TransportId::tcp, {}}}});
      endpoints_.push_back(worker_.connect(address, options).value());
    }
    if (choice == 3 && input_.one_in(4)) worker_.close(listener_);
    if (choice < 4 || endpoints_.empty()) return;
    const Endpoint endpoint = input_.among(endpoints_);
    (void)ledger_.post(worker_, 8, [&](Bytes& buffer) {
      if (choice == 4) return worker_.send(endpoint, 0, buffer);
      if (choice == 5) return worker_.receive({.source = endpoint}, buffer);
      if (choice == 6) return worker_.connected(endpoint);
      return worker_.close(endpoint, {.force = input_.one_in(2)});
    });
  }

  void wind_down() {
    worker_.close(listener_);
    endpoints_.push_back(bystander_.endpoint);
    for (const Endpoint endpoint : endpoints_) {
      (void)ledger_.post(worker_, 0,
                         [&](Bytes&) { return worker_.close(endpoint, {.force = true}); });
    }
    // The time limit grows to at most eight times one that has run out.
    rig_.pass(std::chrono::seconds(1) + 8 * (worker_.now() - start_));
    // The time that a busy lane gets to take its refusal is counted in ticks.
    for (int tick = 0; tick < 4; ++tick) rig_.pass(std::chrono::milliseconds(250));
    for (Side& side : sides_) {
      require(side.has_proved || side.has_proved_hello || side.party.wire->closed,
              "a stranger has outlasted the timeout");
      side.party.fail();
    }
    while (const auto message = worker_.claim({.mask = 0}).value()) worker_.discard(message->claim);
    require_nothing_held(rig_);
  }

  Input& input_;
  Ledger ledger_;
  const std::array<Identity, 2> known_{identity_of(1), identity_of(255)};
  Rig rig_{{{"pending_connections", "3"}, {"handshake_timeout", "1s"}}};
  Worker& worker_ = rig_.worker;
  TimePoint start_ = worker_.now();
  Party bystander_ = Party::connected(rig_, 2);
  Listener listener_;
  std::vector<Side> sides_;
  std::vector<Endpoint> endpoints_;
};

}  // namespace
}  // namespace keel::detail::scripted

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  keel::detail::scripted::Input input(data, size);
  keel::detail::scripted::HandshakeFuzzer(input).run();
  return 0;
}
