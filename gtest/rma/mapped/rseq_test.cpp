// Mapped stores by a thread for which glibc has registered no rseq area.
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "rma/mapped/host.hpp"

#ifdef __x86_64__
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

namespace keel::test {
namespace {

constexpr unsigned least_area_bytes = 32;

void unregister_glibcs_area() {
#if __has_include(<sys/rseq.h>)
  if (__rseq_size == 0) return;
  void* area = static_cast<std::byte*>(__builtin_thread_pointer()) + __rseq_offset;
  must(syscall(SYS_rseq, area, std::max(__rseq_size, least_area_bytes), RSEQ_FLAG_UNREGISTER,
               RSEQ_SIG) == 0,
       "rseq");
#endif
}

void register_as_another_library() {
  alignas(least_area_bytes) static std::array<std::byte, least_area_bytes> area{};
  must(syscall(SYS_rseq, area.data(), area.size(), 0, 0x12345678) == 0, "rseq");
}

DeviceInfo query_mapped_stores() {
  for (const TransportInfo& transport : transports(*Context::create())) {
    for (const DeviceInfo& device : transport.devices) {
      if (device.name == "mapped-stores") return device;
    }
  }
  throw std::runtime_error("the query has no such row");
}

class Rseq : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_rseq(), "restartable sequences"); }

  // Runs `access` on new threads of another process, one after the other.
  Child access_on_threads(int count, const std::function<void(Worker&, Endpoint)>& access) {
    return Child([&] {
      Worker worker = make_shm_worker();
      const Endpoint peer = connect_to_owner(worker, address);
      for (int index = 0; index < count; ++index) std::thread([&] { access(worker, peer); }).join();
    });
  }

  Worker owner = make_shm_worker();
  Address address = owner.address().value();
  ExportedRegion counter = export_region(owner, 8);
};

TEST_F(Rseq, KeelRegistersAnAreaWhereGlibcHasNot) {
  Child child = access_on_threads(3, [&](Worker& worker, Endpoint peer) {
    unregister_glibcs_area();
    EXPECT_EQ(worker.atomic(peer, counter.key, 0, add_one).status(), Status::ok);
    EXPECT_TRUE(query_mapped_stores().usable);
  });
  accept_initiator(owner);
  child.join();
  EXPECT_EQ(word_at(counter.memory), 3U) << "the owner was not to be needed";
}

TEST_F(Rseq, WithoutItStoresGoByPacketsAndBothTheLogAndTheQuerySaySo) {
  const Mailbox done;
  Child child = access_on_threads(1, [&](Worker& worker, Endpoint peer) {
    unregister_glibcs_area();
    register_as_another_library();
    std::vector<std::string> lines;
    set_log_sink([&](LogLevel /*level*/, std::string_view line) { lines.emplace_back(line); });
    for (int count = 0; count < 3; ++count) {
      EXPECT_EQ(worker.wait(worker.atomic(peer, counter.key, 0, add_one)).status, Status::ok);
    }
    EXPECT_EQ(worker.wait(worker.flush(peer), wait_limit).status, Status::ok);
    set_log_sink({});
    done.post();
    const DeviceInfo row = query_mapped_stores();
    EXPECT_FALSE(row.usable);
    EXPECT_EQ(lines, std::vector{row.reason});
  });
  done.take(&owner);
  child.join();
  EXPECT_EQ(word_at(counter.memory), 3U);
}

}  // namespace
}  // namespace keel::test

#endif
