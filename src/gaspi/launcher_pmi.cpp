// Finds the other ranks through PMI-1, the lines of `key=value` words that MPICH's `mpiexec` and
// its relatives answer on an inherited socket.
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "gaspi/job.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

class PmiLauncher final : public Launcher {
 public:
  PmiLauncher() : socket_(static_cast<int>(number_variable("PMI_FD"))) {
    place_ = {number_variable("PMI_RANK"), number_variable("PMI_SIZE")};
    call("init pmi_version=1 pmi_subversion=1");
    space_ = field(call("get_my_kvsname"), "kvsname");
  }

  // In a program with MPI, the socket is MPI's to close.
  ~PmiLauncher() override {
    if (dlsym(RTLD_DEFAULT, "MPI_Init") != nullptr) return;
    guarded([&] { return call("finalize").empty() ? GASPI_ERROR : GASPI_SUCCESS; });
  }

  Addresses exchange(Worker& worker) override {
    publish(to_hex(worker.address().value()) + end_mark);
    std::vector<Address> addresses;
    for (unsigned rank = 0; rank < place_.rank_count; ++rank) {
      std::string text;
      for (std::size_t part = 0; !text.ends_with(end_mark); ++part) {
        text += field(call("get " + name_of(rank, part)), "value");
      }
      addresses.push_back(from_hex(text));
    }
    return addresses;
  }

 private:
  // Values are short, so an address is several.
  static constexpr std::size_t part_length = 250;
  static constexpr char end_mark = '.';

  static std::string field(const std::string& line, const std::string& key) {
    const std::size_t found = line.find(' ' + key + '=');
    if (found == std::string::npos)
      throw std::runtime_error("PMI: no " + key + " in '" + line + "'");
    const std::size_t start = found + key.size() + 2;
    return line.substr(start, line.find(' ', start) - start);
  }

  [[nodiscard]] std::string name_of(unsigned rank, std::size_t part) const {
    return "kvsname=" + space_ + " key=keel-" + std::to_string(rank) + '-' + std::to_string(part);
  }

  void publish(const std::string& text) {
    for (std::size_t part = 0; part * part_length < text.size(); ++part) {
      call("put " + name_of(place_.rank, part) +
           " value=" + text.substr(part * part_length, part_length));
    }
    call("barrier_in");
  }

  void write_line(const std::string& command) const {
    const std::string line = "cmd=" + command + '\n';
    const ssize_t count = TEMP_FAILURE_RETRY(send(socket_, line.data(), line.size(), MSG_NOSIGNAL));
    if (count == std::ssize(line)) return;
    throw std::runtime_error(std::string("PMI: cannot write to PMI_FD: ") + std::strerror(errno));
  }

  // The launcher speaks only when asked, so nothing follows a line.
  [[nodiscard]] std::string read_line() const {
    std::string line;
    while (!line.ends_with('\n')) {
      pollfd readable{.fd = socket_, .events = POLLIN, .revents = 0};
      if (poll(&readable, 1, -1) <= 0) continue;  // The socket may be one that does not block.
      std::array<char, 1024> chunk{};
      const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_, chunk.data(), chunk.size(), 0));
      if (count <= 0) throw std::runtime_error("PMI: the launcher has gone");
      line.append(chunk.data(), count);
    }
    line.pop_back();
    return line;
  }

  std::string call(const std::string& command) {
    write_line(command);
    std::string answer = read_line();
    if (answer.empty() ||
        (answer.find(" rc=") != std::string::npos && field(answer, "rc") != "0")) {
      throw std::runtime_error("PMI: '" + command.substr(0, command.find(' ')) + "' got '" +
                               answer + "'");
    }
    return answer;
  }

  int socket_;
  std::string space_;
};

}  // namespace

std::unique_ptr<Launcher> make_pmi_launcher() { return std::make_unique<PmiLauncher>(); }

}  // namespace keel::gaspi
