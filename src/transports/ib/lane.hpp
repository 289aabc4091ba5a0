// A lane over verbs: it joins its two halves to a peer's, and decides when that peer has failed.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "transports/ib/rma_qp.hpp"
#include "transports/ib/send_qp.hpp"
#include "transports/lane.hpp"

namespace keel::detail::ib {

class IbLane final : public Lane, Member {
 public:
  /// Call `open` next.
  IbLane(Interface& iface, PortState port, std::string remote);
  ~IbLane() override { close(); }

  /// Makes the queue pairs.
  [[nodiscard]] std::optional<Error> open();
  /// Connects them, on the side that answers. On RoCE a thread may finish that later.
  [[nodiscard]] std::optional<Error> accept(const PeerCard& peer);

  [[nodiscard]] Bytes qp_address() const override;
  std::optional<Error> connect_to(ConstBytes card) override;
  void keep_auxiliary(std::unique_ptr<Lane> introducer) override;

  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override {
    return is_sound() && send_qp_->try_send(head, payload, frame_bytes);
  }
  std::size_t try_stream(StreamId stream, Pieces pieces) override {
    return is_sound() ? send_qp_->try_stream(stream, pieces) : 0;
  }
  void mark_accepted() override { send_qp_->widen_window(); }
  Rkey register_payload(std::uint64_t id, ConstBytes memory) override;
  void deregister_payload(std::uint64_t id) override { loans_.erase(id); }
  [[nodiscard]] bool reaches(const Rkey& remote) const override { return rma_qp_.reaches(remote); }
  bool try_write(const Rkey& remote, std::uint64_t offset, ConstBytes data) override {
    return is_sound() && rma_qp_.try_write(remote, offset, data);
  }
  void start(const Transfer& transfer, const Cursor& local) override {
    if (is_sound()) rma_qp_.start(transfer, local);
  }
  void close() override;

  [[nodiscard]] std::string_view transport_name() const override { return "ib"; }
  [[nodiscard]] std::string remote() const override;
  [[nodiscard]] LaneCapabilities capabilities() const override {
    return {.eager_limit_bytes = iface_.config.ib_eager_limit_bytes,
            .has_rdma = true,
            .has_atomics = iface_.adapter.limits.atomic_cap != IBV_ATOMIC_NONE};
  }

 private:
  enum class State : std::uint8_t {
    offered,
    resolving,  // its offer has been answered, and the trial of the path waits for `lookup_`
    joined,     // but the handshake has not chosen it yet
    open,
    closed,
  };

  class IntroducerSink final : public LaneSink {
   public:
    explicit IntroducerSink(IbLane& lane) : lane_(lane) {}
    void on_frame(ConstBytes frame) override { lane_.on_introducers_frame(frame); }
    void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override { lane_.on_stray(); }
    MutableBytes landing(StreamId /*stream*/) override { return {}; }
    void on_writable() override {}
    void on_failure(const Error& error) override { lane_.set_failed(error); }

   private:
    IbLane& lane_;
  };

  [[nodiscard]] bool is_sound() const noexcept { return state_ == State::open && !verdict_; }
  [[nodiscard]] std::optional<Error> set_peer(const PeerCard& peer);
  [[nodiscard]] std::optional<Error> connect() noexcept;
  [[nodiscard]] std::optional<Error> look_up_peer();
  void await_lookup();
  void on_lookup_timer();
  void resume();
  [[nodiscard]] std::optional<Error> take_lookup_error();
  [[nodiscard]] std::optional<Error> try_path();
  void on_renewal(const Renewal& renewal);
  void on_introducers_frame(ConstBytes frame);
  void on_stray();
  void send_renewal(const Renewal& renewal);

  using Member::set_failed;
  void set_failed(const Error& error, Sign sign) override;
  void report_failure() override;
  void on_tick() override;
  void on_slots() override;
  [[nodiscard]] LaneSink& listener() const override { return sink(); }

  Interface& iface_;
  State state_ = State::offered;
  PortState port_;
  std::optional<Path> path_;  // from `set_peer` on
  QpAddress peer_;
  std::string introduced_as_;
  std::optional<Error> verdict_;
  Sign sign_ = Sign::flush;  // of the verdict
  bool has_had_last_word_ = false;
  std::unique_ptr<SendQp> send_qp_;  // the hub has it once the lane has closed
  RmaQp rma_qp_;
  std::unordered_map<std::uint64_t, Pin> loans_;
  // On RoCE, what needs a QP to be connected waits for `lookup_`: the trial of the path, or a
  // renewal for each direction.
  boost::container::static_vector<Renewal, 2> renewals_;
  std::optional<Error> connect_error_;  // set by the lookup's thread, before its outcome
  std::unique_ptr<NeighbourLookup> lookup_;
  Timer lookup_timer_;
  IntroducerSink introducer_sink_{*this};
  std::unique_ptr<Lane> introducer_;
};

}  // namespace keel::detail::ib
