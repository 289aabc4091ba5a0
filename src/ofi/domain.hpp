// The domain: one lock and one progress loop for all its endpoints, and the ways to sleep on them.
#pragma once

#include <rdma/fi_domain.h>

#include <chrono>
#include <functional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "keel/context.hpp"
#include "ofi/biased_lock.hpp"
#include "ofi/object.hpp"
#include "ofi/provider.hpp"
#include "ofi/waiting.hpp"

namespace keel::ofi {

class Endpoint;
class Region;

/// libfabric's timeouts: a negative one never passes.
using Timeout = std::chrono::milliseconds;

class Domain : public Object<fid_domain> {
 public:
  static int open(Fabric& fabric, fi_info* info, fid_domain** result, void* context);

  Domain(Fabric& fabric, const fi_domain_attr& attributes, Context keel_settings, void* context);
  ~Domain();

  /// Under every threading model, since control calls must always be safe beside transfers.
  void lock() {
    lock_.lock();
    ++calls_;
  }
  /// Any call may have brought what a sleeper waits for, or have disarmed a worker.
  void unlock() {
    if (!sleepers_.empty()) [[unlikely]]
      rouse();
    unlock_quietly();
  }
  void unlock_quietly() { lock_.unlock(); }

  // All that follows needs the lock.

  /// How often the lock has been taken.
  [[nodiscard]] std::uint64_t calls() const noexcept { return calls_; }

  void add(Endpoint& endpoint);
  void remove(Endpoint& endpoint);
  void note_job_size(std::size_t endpoint_count);

  /// For a client that polls. Gives the core away now and then while nothing happens.
  void poll();
  /// Drives the endpoints until `is_done`, and lets other threads in meanwhile. `interruption` ends
  /// a sleep, and is silenced. Returns false if the time ran out.
  bool wait_until(const std::function<bool()>& is_done, Timeout timeout,
                  const Bell* interruption = nullptr);

  /// Arms the workers, and has the next call ring `bell`. False if there is work to do first.
  bool arm(const Bell& bell);
  void forget(const Bell* bell) { std::erase(sleepers_, bell); }
  [[nodiscard]] std::vector<int> descriptors() const;
  [[nodiscard]] std::uint64_t endpoints_ever() const noexcept { return endpoints_ever_; }

  [[nodiscard]] std::uint32_t api_version() const noexcept { return fabric_->api_version; }

  Domain* const domain = this;
  const Context settings;
  const fi_av_type default_vector_type;
  /// Whether peers name memory by its address, with keys that the provider chooses.
  const bool has_basic_regions;
  /// Those that peers may access, by key.
  std::unordered_map<std::uint64_t, Region*> regions;
  std::uint64_t last_key = 0;

 private:
  std::size_t progress();
  void rouse() noexcept;
  void sleep(Timeout timeout, const Bell* interruption);
  void drive_in_background();

  Use<Fabric> fabric_;

  BiasedLock lock_;
  std::uint64_t calls_ = 0;
  std::vector<Endpoint*> endpoints_;
  std::uint64_t endpoints_ever_ = 0;
  std::vector<const Bell*> sleepers_;
  std::uint32_t idle_polls_ = 0;
  bool is_crowded_ = false;
  bool was_driven_ = false;
  bool is_closing_ = false;
  std::thread background_;  // for FI_PROGRESS_AUTO
};

/// For `fi_trywait`, which must not rouse the descriptors that it has armed.
class QuietLock {
 public:
  explicit QuietLock(Domain& domain) : domain_(domain) { domain_.lock(); }
  QuietLock(const QuietLock&) = delete;
  QuietLock& operator=(const QuietLock&) = delete;
  ~QuietLock() { domain_.unlock_quietly(); }

 private:
  Domain& domain_;
};

}  // namespace keel::ofi
