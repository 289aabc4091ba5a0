// A bond with no worker, whose lanes are scripted and which never dials.
#pragma once

#include "core/bond/bond.hpp"
#include "core/scripted_platform.hpp"

namespace keel::detail::scripted {

struct BondResources {
  class BareRuntime final : public Runtime {
   public:
    BareRuntime(const Config& settings, Platform& platform)
        : Runtime(settings, platform.timers(), platform.counters(), nullptr, 1) {}
    TimePoint now() override { return timers.recent_time(); }
    [[nodiscard]] std::string name() const override { return "test"; }
    void trim() noexcept override {}
  };

  Config config = make_config({{"log_level", "off"}}, {}).value();
  ScriptedPlatform platform{1};
  BareRuntime runtime{config, platform};
  ProgressLoop loop{runtime, platform, false};
  BondCommons commons{runtime, platform, loop};
};

/// Keeps the peer's flow as the bond delivers it.
struct FlowRecorder final : LaneSink {
  void on_frame(ConstBytes frame) override { keep(frame); }
  void on_stream(StreamId /*stream*/, ConstBytes piece) override { keep(piece); }
  void on_writable() override {}
  void on_failure(const Error& error) override {
    require(!failure, "a second failure");
    failure = error;
  }
  void keep(ConstBytes bytes) {
    require(!failure && !bytes.empty(), "an empty delivery, or one after the failure");
    append(flow, bytes);
  }

  Bytes flow;
  std::optional<Error> failure;
};

class BareBond final : public BondResources, public Bond {
 public:
  BareBond() : Bond(commons) {
    set_sink(recorder);
    add_first(make_member(0), make_lane());
  }
  ~BareBond() override { close(); }

  void join(std::uint8_t link, std::uint64_t peer_received) {
    auto member = make_member(link);
    add_joined(std::move(member), make_lane(), peer_received);
  }
  using Bond::received;

  FlowRecorder recorder;
  std::vector<std::shared_ptr<Wire>> wires;  // in the order of their joining

 private:
  std::unique_ptr<Member> make_member(std::uint8_t link) {
    return std::make_unique<Member>(*this, LaneId{PathId::of_link(true, link), wires.size()},
                                    Bytes());
  }
  std::unique_ptr<Lane> make_lane() {
    return std::make_unique<ScriptedLane>(wires.emplace_back(std::make_shared<Wire>()));
  }

  void linger(std::unique_ptr<Lane> /*self*/) noexcept override {}
  void on_lane_lost(const Member& /*member*/, bool /*was_in_use*/, const Error& /*error*/,
                    const LaneEnd& /*end*/) override {}
  void on_lane_changed(Duration /*silence*/) override {}
  void on_ack() override {}
  void on_streaming() noexcept override {}
};

}  // namespace keel::detail::scripted
