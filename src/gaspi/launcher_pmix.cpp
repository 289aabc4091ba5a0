// Finds the other ranks through PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` offer. PMIx
// counts its users, so MPI may use it in the same process.
#include "gaspi/launcher.hpp"

#ifdef KEEL_HAS_PMIX
#include <pmix.h>
#include <strings.h>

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

  Addresses exchange(Worker& worker) override {
    publish(worker.address().value());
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

  static void publish(Address address) {
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {reinterpret_cast<char*>(address.data()), address.size()};
    require(PMIx_Put(PMIX_GLOBAL, address_key, &value), "PMIx_Put");
    require(PMIx_Commit(), "PMIx_Commit");
    pmix_info_t collect{};
    std::string_view(PMIX_COLLECT_DATA).copy(collect.key, PMIX_MAX_KEYLEN);
    collect.value.type = PMIX_BOOL;
    collect.value.data.flag = true;
    require(PMIx_Fence(nullptr, 0, &collect, 1), "waiting for the other ranks");
  }

  pmix_proc_t self_{};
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
