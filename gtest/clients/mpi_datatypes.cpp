// An MPI program that checks derived datatypes, in messages and in one-sided calls. Open MPI gives
// them to UCX as generic datatypes. It runs on two ranks or more, under any MPI.
#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using Values = std::vector<int>;

// In elements: a short message, an eager one, and a rendezvous of many pieces.
constexpr std::array counts{1, 500, 150'001};
constexpr int gap = -1;

int rank = 0;
int next = 0;
int previous = 0;

void check(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "rank %d: broken: %s\n", rank, promise);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

// One int in every `stride`. With a stride of 1, MPI sees a contiguous buffer.
class Strided {
 public:
  Strided(int count, int stride) : count_(count), stride_(stride) {
    MPI_Type_vector(count, 1, stride, MPI_INT, &type_);
    MPI_Type_commit(&type_);
  }
  Strided(const Strided&) = delete;
  Strided& operator=(const Strided&) = delete;
  ~Strided() { MPI_Type_free(&type_); }

  [[nodiscard]] MPI_Datatype type() const { return type_; }

  [[nodiscard]] Values empty() const {
    Values values(count_ * stride_, gap);
    return values;
  }

  [[nodiscard]] Values filled_by(int owner) const {
    Values values = empty();
    for (std::size_t index = 0; index < count_; ++index) {
      values[index * stride_] = owner * 1'000'000 + static_cast<int>(index);
    }
    return values;
  }

 private:
  std::size_t count_;
  std::size_t stride_;
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

void check_messages(const Strided& from, const Strided& to) {
  const Values sent = from.filled_by(rank);
  const Values expected = to.filled_by(previous);
  MPI_Request request = MPI_REQUEST_NULL;

  Values received = to.empty();
  MPI_Irecv(received.data(), 1, to.type(), previous, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Send(sent.data(), 1, from.type(), next, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  check(received == expected, "an expected message fills its elements and leaves the gaps");

  received = to.empty();
  MPI_Issend(sent.data(), 1, from.type(), next, 1, MPI_COMM_WORLD, &request);
  // Not MPI_Mrecv, which Open MPI 4.1 does not unpack over libfabric.
  MPI_Probe(previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Recv(received.data(), 1, to.type(), previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  check(received == expected, "an unexpected message fills its elements and leaves the gaps");
}

// The 13 bytes of a record divide no piece's size, so pieces end inside a record.
void check_records(int count) {
  struct Record {
    char letter = 0;
    double number = 0;
    int owner = 0;
    bool operator==(const Record&) const = default;
  };
  constexpr std::array lengths{1, 1, 1};
  constexpr std::array<MPI_Aint, 3> offsets{offsetof(Record, letter), offsetof(Record, number),
                                            offsetof(Record, owner)};
  const std::array types{MPI_CHAR, MPI_DOUBLE, MPI_INT};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(3, lengths.data(), offsets.data(), types.data(), &type);
  MPI_Type_commit(&type);
  const auto records_of = [count](int owner) {
    std::vector<Record> records(count);
    for (int index = 0; index < count; ++index) {
      records[index] = {static_cast<char>('a' + index % 26), index / 3.0, owner};
    }
    return records;
  };

  std::vector<Record> received(count + 1);
  MPI_Status status;
  MPI_Sendrecv(records_of(rank).data(), count, type, next, 2, received.data(), count + 1, type,
               previous, 2, MPI_COMM_WORLD, &status);
  int received_count = 0;
  MPI_Get_count(&status, type, &received_count);
  check(received_count == count && received.back() == Record{}, "a receive may have room to spare");
  received.pop_back();
  check(received == records_of(previous), "records arrive whole");
  MPI_Type_free(&type);
}

void check_one_sided(const Strided& local, const Strided& remote) {
  Values memory = remote.empty();
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(memory.data(), static_cast<MPI_Aint>(memory.size() * sizeof(int)), sizeof(int),
                 MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const Values sent = local.filled_by(rank);
  Values back = local.empty();
  MPI_Win_fence(0, window);
  MPI_Put(sent.data(), 1, local.type(), next, 0, 1, remote.type(), window);
  MPI_Win_fence(0, window);
  check(memory == remote.filled_by(previous), "a put fills its elements and leaves the gaps");
  MPI_Get(back.data(), 1, local.type(), next, 0, 1, remote.type(), window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  check(back == sent, "a get returns what was put");
  MPI_Win_free(&window);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;
  for (const int count : counts) {
    check_messages({count, 2}, {count, 3});
    check_messages({count, 2}, {count, 1});
    check_messages({count, 1}, {count, 3});
    check_records(count);
  }
  // MPI makes one access for each element, so this stays small.
  check_one_sided({100, 2}, {100, 3});
  MPI_Finalize();
  if (rank == 0) std::puts("every check has passed");
}
