// Finds the other ranks under a plain `srun`, which only numbers them: each leaves its address in a
// directory that all nodes share and only this user can read.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <thread>

#include "gaspi/launcher.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

class SlurmLauncher final : public Launcher {
 public:
  SlurmLauncher() {
    place_ = {number_variable("SLURM_PROCID"), number_variable("SLURM_STEP_NUM_TASKS")};
    const std::string chosen = variable("GASPI_SHARED_DIR");
    directory_ = (chosen.empty() ? variable("HOME") : chosen) + "/.keel-gaspi";
    // A job that is queued again keeps its ID.
    for (const char* name : {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT",
                             "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"}) {
      directory_ += '-' + variable(name);
    }
  }

  Addresses exchange(Worker& worker) override {
    publish(worker.address().value());
    Addresses addresses;
    std::chrono::milliseconds pause{1};
    while (addresses.size() < place_.rank_count) {
      if (const File file{std::fopen(path_of(addresses.size()).c_str(), "re")}) {
        Address& address = addresses.emplace_back(max_address_bytes);
        address.resize(std::fread(address.data(), 1, address.size(), file.get()));
        continue;
      }
      if (errno != ENOENT) fail("cannot read in");
      std::this_thread::sleep_for(pause);
      pause = std::min(2 * pause, std::chrono::milliseconds(200));
      // Makes an NFS client forget that the file was missing.
      utimensat(AT_FDCWD, directory_.c_str(), nullptr, 0);
    }
    return addresses;
  }

  void on_joined() override {
    unlink(path_of(place_.rank).c_str());
    rmdir(directory_.c_str());  // It works for the last rank.
  }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };
  using File = std::unique_ptr<std::FILE, Closer>;

  [[nodiscard]] std::string path_of(std::size_t rank) const {
    return directory_ + '/' + std::to_string(rank);
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw std::runtime_error(
        what + ' ' + directory_ + ": " + std::strerror(errno) +
        "; use srun --mpi=pmix, or set GASPI_SHARED_DIR to a directory that all nodes share");
  }

  void publish(const Address& address) {
    struct stat status {};
    if (mkdir(directory_.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail("cannot make");
    if (lstat(directory_.c_str(), &status) != 0) fail("cannot find");
    errno = EPERM;
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
      fail("others can use");
    const std::string draft = path_of(place_.rank) + ".new";
    File file{std::fopen(draft.c_str(), "we")};
    if (!file || std::fwrite(address.data(), address.size(), 1, file.get()) != 1 ||
        std::fclose(file.release()) != 0 ||
        std::rename(draft.c_str(), path_of(place_.rank).c_str()) != 0) {
      fail("cannot write in");
    }
  }

  std::string directory_;
};

}  // namespace

std::unique_ptr<Launcher> make_slurm_launcher() { return std::make_unique<SlurmLauncher>(); }

}  // namespace keel::gaspi
