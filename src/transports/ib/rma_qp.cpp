// Posts transfers in order, reports their ends, and recovers from a denial.
#include "transports/ib/rma_qp.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

// Completions are the sign that the peer's device is there, so they must keep coming.
constexpr std::size_t largest_work_bytes = std::size_t{1} << 20;
constexpr std::size_t works_per_post = 16;
constexpr std::uint64_t path_trial = UINT64_MAX;  // the ID of its transfer

}  // namespace

RmaQp::RmaQp(Interface& iface, Member& lane, Courier courier)
    : iface_(iface),
      lane_(lane),
      courier_(std::move(courier)),
      outgoing_(iface),
      incoming_(iface) {}

std::optional<Error> RmaQp::create_outgoing() {
  return outgoing_.create({completions_, nullptr, depth, Work::most_pieces, 0}, *this);
}

std::optional<Error> RmaQp::create_incoming() {
  removals_before_ = iface_.registry.removals();
  const bool has_atomics = iface_.adapter.limits.atomic_cap == IBV_ATOMIC_GLOB;
  const unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                          (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  return incoming_.create({.completions = completions_, .remote_access = access}, responder_);
}

std::optional<Error> RmaQp::open(ibv_cq* completions, const PortState& port) {
  completions_ = completions;
  most_work_bytes_ = std::min<std::size_t>(largest_work_bytes, port.max_message_bytes);
  if (auto error = create_outgoing()) return error;
  works_.set_capacity(outgoing_.room());
  return create_incoming();
}

void RmaQp::fill(QpAddress& card) const {
  card.reads = reads_served(iface_.adapter);
  card.outgoing = outgoing_.name();
  card.incoming = incoming_.name();
  card.page = iface_.page();
}

void RmaQp::meet(const Path& path, const QpAddress& peer) noexcept {
  path_ = path;
  peer_page_ = peer.page;
  state_ = State::ready;
}

bool RmaQp::try_write(const Rkey& remote, std::uint64_t offset, ConstBytes data) {
  if (state_ != State::ready || !waiting_.empty() || works_.full() || data.size() > copied_bytes) {
    return false;
  }
  Work work;
  if (data.size() > outgoing_.inline_bytes()) {
    work.slot = iface_.take_slot(lane_);
    if (work.slot == nullptr) return false;
    work.pieces[work.piece_count++] = work.slot->first(data.size());
  }
  copy_bytes(work.slot == nullptr ? work.inline_data.data() : work.slot->data, data.data(),
             data.size());
  work.opcode = IBV_WR_RDMA_WRITE;
  work.remote = remote;
  work.offset = offset;
  work.size_bytes = data.size();
  works_.push_back(work);
  post_works();
  iface_.counters.ib_bytes_written += data.size();
  return true;
}

void RmaQp::start(const Transfer& transfer, const Cursor& local) {
  const std::uint32_t page_read_bytes = transfer.id == path_trial ? page_bytes : 1;
  if (!try_allocating(
          [&] { waiting_.emplace_back(transfer, local, peer_page_, page_read_bytes); })) {
    return fail({out_of_memory()});
  }
  pump();
}

void RmaQp::try_path() { start({.kind = Transfer::Kind::confirm, .id = path_trial}, {}); }

void RmaQp::pump() {
  if (state_ != State::ready) return;
  while (!waiting_.empty() && !works_.full()) {
    Work work;
    if (!waiting_.front().cut(work, iface_, lane_, {most_work_bytes_, outgoing_.most_pieces()}))
      break;
    works_.push_back(work);
    if (work.is_last) under_way_.splice(under_way_.end(), waiting_, waiting_.begin());
  }
  post_works();
}

void RmaQp::post_works() {
  std::array<ibv_send_wr, works_per_post> requests;
  while (posted_count_ < works_.size() && state_ == State::ready) {
    const std::span batch(requests.data(),
                          std::min(requests.size(), works_.size() - posted_count_));
    for (ibv_send_wr& request : batch) {
      Work& work = works_[posted_count_++];
      work.describe(request);
      if (must_wait_for_reads(work)) request.send_flags |= IBV_SEND_FENCE;
      outgoing_.number(request, work.job != nullptr || work.slot != nullptr ||
                                    !iface_.adapter.names_failed_request());
    }
    if (auto error = outgoing_.post(batch)) fail({std::move(*error)});
  }
}

// A device may carry a write or an atomic out before an earlier read has ended. If that read were
// then denied, the later one would be flushed though it has taken effect, and posted again.
bool RmaQp::must_wait_for_reads(const Work& work) noexcept {
  const std::uint64_t id = work.job == nullptr ? 0 : work.job->transfer.id;
  const bool is_read = work.opcode == IBV_WR_RDMA_READ;
  if (is_read && work.remote == peer_page_) return false;
  // A write stands or falls with its own guard, so the guard waits in its place.
  const bool only_reads = is_read && work.job->transfer.kind == Transfer::Kind::read;
  const bool must_wait = last_reader_ != 0 && last_reader_ != id && !only_reads;
  if (is_read || must_wait) last_reader_ = is_read ? id : 0;
  return must_wait;
}

bool RmaQp::on_completion(const ibv_wc& completion) {
  if (state_ != State::ready) return false;
  const bool has_succeeded = completion.status == IBV_WC_SUCCESS;
  if (!has_succeeded && completion.status != IBV_WC_REM_ACCESS_ERR &&
      completion.status != IBV_WC_RETRY_EXC_ERR) {
    fail(explain(completion));
    return false;
  }
  for (std::size_t count = outgoing_.retire(completion); count > (has_succeeded ? 0 : 1); --count) {
    finish_front();
  }
  if (!has_succeeded) on_error(completion);
  // Each post rings the device, so a queue that was full is filled up a quarter at a time.
  if (works_.reserve() >= works_.capacity() / 4) pump();
  return report();
}

// Some devices raise an event for a denial too. The completion that is to come tells which it is.
void RmaQp::on_fault(ibv_event_type event) {
  if (!outgoing_.awaits_completion()) fail(explain(event));
}

void RmaQp::finish_front() {
  const Work& work = works_.front();
  if (work.job != nullptr) work.job->land(work, iface_.counters);
  if (work.slot != nullptr) iface_.give_back(*work.slot);
  if (work.is_last) ended_.splice(ended_.end(), under_way_, under_way_.begin());
  works_.pop_front();
  --posted_count_;
}

void RmaQp::on_error(const ibv_wc& completion) {
  const Work& work = works_.front();
  const Rkey key = work.remote;
  if (completion.status == IBV_WC_RETRY_EXC_ERR) {
    // A queue pair denies only once, and that may be lost. Reading again is harmless, and nothing
    // but reads can have overtaken this one.
    const bool is_read = work.job != nullptr && work.job->transfer.kind == Transfer::Kind::read;
    return is_read ? renew(true) : fail(explain(completion));
  }
  if (key == peer_page_)
    return fail({make_error(Status::protocol_error, "it denies access to its own page")});
  renew(false);
  deny(key);
}

void RmaQp::renew(bool is_guess) {
  state_ = State::renewing;
  if (auto error = create_outgoing()) return fail({as_lane_failure(*error)});
  posted_count_ = 0;
  courier_({.type = Renewal::Type::ask, .is_guess = is_guess, .queue = outgoing_.name()});
}

// A key never comes back, so all that waits with the same one is denied too.
void RmaQp::deny(Rkey key) {
  denied_ = key;
  for (std::list<Job>* jobs : {&under_way_, &waiting_}) {
    for (auto next = jobs->begin(); next != jobs->end();) {
      const auto job = next++;
      job->is_denied = job->transfer.remote == key || job->transfer.guard == key;
      if (job->is_denied) denied_jobs_.splice(denied_jobs_.end(), *jobs, job);
    }
  }
  bool has_lost_write = false;
  for (auto work = works_.begin(); work != works_.end();) {
    if (work->job == nullptr ? work->remote != key : !work->job->is_denied) {
      ++work;
      continue;
    }
    has_lost_write |= work->job == nullptr;
    if (work->slot != nullptr) iface_.give_back(*work->slot);
    work = works_.erase(work);
  }
  const auto note_loss = [&] { denied_jobs_.emplace_back(Transfer{}, Cursor()).is_denied = true; };
  if (has_lost_write && !try_allocating(note_loss)) fail({out_of_memory()});
}

// A sink may close the lane, which empties the list.
bool RmaQp::report() {
  const bool has_any = !ended_.empty();
  while (!ended_.empty()) {
    const std::uint64_t id = ended_.front().transfer.id;
    const bool is_done = !ended_.front().is_denied;
    ended_.pop_front();  // its memory is unpinned before its owner has it back
    if (id == path_trial) {
      lane_.listener().on_writable();
    } else {
      lane_.listener().on_transfer(id, is_done);
    }
  }
  return has_any;
}

void RmaQp::on_renewal(const Renewal& renewal) {
  if (state_ == State::broken) return;
  std::optional<Error> error;
  if (renewal.type == Renewal::Type::ask) {
    if (renewal.is_guess != 0 && iface_.registry.removals() == removals_before_) {
      return fail(
          {make_error(Status::peer_failed, "its reads do not reach this device: it is cut off")});
    }
    error = create_incoming();
    if (!error) error = incoming_.connect(path_, renewal.queue);
    if (!error) courier_({.type = Renewal::Type::answer, .queue = incoming_.name()});
  } else if (state_ == State::renewing) {
    error = outgoing_.connect(path_, renewal.queue);
    if (!error) state_ = State::ready;
    pump();
    ended_.splice(ended_.end(), denied_jobs_);
  } else {
    return fail(
        {make_error(Status::protocol_error, "it has answered a renewal that was not asked for")});
  }
  if (error) fail({as_lane_failure(*error)});
  (void)report();
}

void RmaQp::fail(const Fault& fault) {
  state_ = State::broken;
  lane_.set_failed(fault.error, fault.sign);
}

void RmaQp::close() noexcept {
  state_ = State::broken;
  incoming_.destroy();
  outgoing_.destroy();
  for (const Work& work : works_) {
    if (work.slot != nullptr) iface_.give_back(*work.slot);
  }
  works_.clear();
  waiting_.clear();
  under_way_.clear();
  denied_jobs_.clear();
  ended_.clear();
}

}  // namespace keel::detail::ib
