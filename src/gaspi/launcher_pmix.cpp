// Finds the other ranks through PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` offer. PMIx
// counts its users, so MPI may use it in the same process.
#include "gaspi/launcher.hpp"

#ifdef KEEL_HAS_PMIX
#include <pmix.h>
#include <strings.h>

#include <condition_variable>
#include <mutex>

namespace keel::gaspi {
namespace {

class PmixLauncher final : public Launcher {
 public:
  PmixLauncher() {
    require(PMIx_Init(&self_, nullptr, 0), "PMIx_Init");
    place_.rank = self_.rank;
    read(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32,
         [&](const pmix_value_t& value) { place_.rank_count = value.data.uint32; });
  }
  ~PmixLauncher() override { PMIx_Finalize(nullptr, 0); }

  Addresses exchange(Worker& worker, const Patience& patience) override {
    if (!has_published_) publish(worker.address().value());
    std::unique_lock lock(mutex_);
    while (!fence_status_) {
      if (patience.has_run_out()) return std::nullopt;
      fenced_.wait_for(lock, patience.left(std::chrono::hours(1)));
    }
    require(*fence_status_, "waiting for the other ranks");
    lock.unlock();
    std::vector<Address> addresses;
    for (unsigned rank = 0; rank < place_.rank_count; ++rank) {
      read(rank, address_key, PMIX_BYTE_OBJECT, [&](const pmix_value_t& value) {
        const auto* bytes = reinterpret_cast<const std::byte*>(value.data.bo.bytes);
        addresses.emplace_back(bytes, bytes + value.data.bo.size);
      });
    }
    return addresses;
  }

 private:
  static constexpr const char* address_key = "keel.gaspi.address";

  static void require(pmix_status_t status, const std::string& what) {
    if (status == PMIX_SUCCESS) return;
    throw std::runtime_error("PMIx: " + what + " failed: " + PMIx_Error_string(status));
  }

  template <class Use>
  void read(pmix_rank_t rank, const char* key, pmix_data_type_t type, Use use) const {
    pmix_proc_t owner = self_;
    owner.rank = rank;
    pmix_value_t* value = nullptr;
    require(PMIx_Get(&owner, key, nullptr, 0, &value), std::string("reading ") + key);
    const bool is_right = value->type == type;
    if (is_right) use(*value);
    PMIX_VALUE_RELEASE(value);
    require(is_right ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH, std::string("reading ") + key);
  }

  void publish(Address address) {
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {reinterpret_cast<char*>(address.data()), address.size()};
    require(PMIx_Put(PMIX_GLOBAL, address_key, &value), "PMIx_Put");
    require(PMIx_Commit(), "PMIx_Commit");
    std::string_view(PMIX_COLLECT_DATA).copy(collect_.key, PMIX_MAX_KEYLEN);
    collect_.value.type = PMIX_BOOL;
    collect_.value.data.flag = true;
    const pmix_status_t status = PMIx_Fence_nb(nullptr, 0, &collect_, 1, on_fenced, this);
    if (status != PMIX_SUCCESS)
      on_fenced(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, this);
    has_published_ = true;
  }

  static void on_fenced(pmix_status_t status, void* owner) {
    auto& launcher = *static_cast<PmixLauncher*>(owner);
    const std::lock_guard lock(launcher.mutex_);
    launcher.fence_status_ = status;
    launcher.fenced_.notify_all();
  }

  pmix_proc_t self_{};
  pmix_info_t collect_{};
  bool has_published_ = false;
  std::mutex mutex_;
  std::condition_variable fenced_;
  std::optional<pmix_status_t> fence_status_;
};

}  // namespace

std::unique_ptr<Launcher> make_pmix_launcher() { return std::make_unique<PmixLauncher>(); }

}  // namespace keel::gaspi
#else
std::unique_ptr<keel::gaspi::Launcher> keel::gaspi::make_pmix_launcher() {
  throw std::runtime_error(
      "the launcher offers PMIx, which this build lacks; install libpmix-dev and build Keel again, "
      "or use gaspi_run or srun --mpi=none");
}
#endif
