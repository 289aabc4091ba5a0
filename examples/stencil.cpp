// A GASPI solver of the heat equation that survives the death of any one rank.
//
//   gaspi_run -n 4 stencil           an undisturbed run
//   gaspi_run -n 4 stencil 0 130     rank 0 is killed at step 130, and the answer is the same
//
// Each rank owns a stretch of a rod, and now and then copies it to a neighbour. After a death, that
// neighbour adopts the stretch, and the survivors go back to the last checkpoint.
#include <GASPI.h>
#include <GASPI_Ext.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr std::size_t cells = 1000;
constexpr unsigned step_count = 300;
constexpr unsigned checkpoint_interval = 50;

// A segment holds two copies of the rod, with a fixed cell beyond each end. Steps use the copies in
// turn, and so do checkpoints, so that one is whole if a rank dies while the other is written.
constexpr std::size_t rod_length = cells + 2;
constexpr gaspi_size_t segment_bytes = 2 * rod_length * sizeof(double);
constexpr gaspi_segment_id_t checkpoints = 0;
constexpr gaspi_segment_id_t work = 1;
constexpr gaspi_queue_id_t queue = 0;

struct RankDied {};

void check(gaspi_return_t result) {
  if (result == GASPI_SUCCESS) return;
  if (result == GASPI_ERROR) throw RankDied{};
  std::fprintf(stderr, "stencil: %s\n", gaspi_error_str(result));
  std::exit(1);
}

double* rod(gaspi_segment_id_t segment, unsigned turn) {
  gaspi_pointer_t start = nullptr;
  check(gaspi_segment_ptr(segment, &start));
  return static_cast<double*>(start) + turn % 2 * rod_length;
}

gaspi_offset_t offset_of(unsigned turn, std::size_t cell) {
  return (turn % 2 * rod_length + cell) * sizeof(double);
}

struct Stretch {
  gaspi_rank_t owner;
  std::size_t begin;
  std::size_t end;
};

class Solver {
 public:
  Solver() {
    check(gaspi_proc_rank(&rank_));
    check(gaspi_proc_num(&rank_count_));
    for (gaspi_rank_t rank = 0; rank < rank_count_; ++rank) {
      stretches_.push_back(
          {rank, 1 + cells * rank / rank_count_, 1 + cells * (rank + 1) / rank_count_});
    }
    place_ = rank_;
    check(gaspi_segment_create(checkpoints, segment_bytes, group_, GASPI_BLOCK,
                               GASPI_MEM_INITIALIZED));
    for (std::size_t cell = 1; cell <= cells; ++cell)
      rod(checkpoints, 0)[cell] = double(cell * cell % 97);
  }

  // Runs from the last checkpoint to the end.
  void solve(int victim, unsigned fatal_step) {
    check(gaspi_segment_create(work, segment_bytes, group_, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    const unsigned first_step = saved_ * checkpoint_interval;
    const auto [owner, begin, end] = stretches_[place_];
    std::copy(rod(checkpoints, saved_) + begin, rod(checkpoints, saved_) + end,
              rod(work, first_step) + begin);
    for (unsigned step = first_step; step < step_count; ++step) {
      if (rank_ == victim && step == fatal_step) std::raise(SIGKILL);
      if (step % checkpoint_interval == 0 && step > first_step) save(step);
      exchange_edges(step);
      const double* now = rod(work, step);
      double* next = rod(work, step + 1);
      for (std::size_t cell = begin; cell < end; ++cell)
        next[cell] = (now[cell - 1] + 2 * now[cell] + now[cell + 1]) / 4;
    }
    // A sum of integers does not depend on how the rod is divided.
    unsigned long sum = 0;
    for (std::size_t cell = begin; cell < end; ++cell)
      sum += cell * std::bit_cast<unsigned long>(rod(work, step_count)[cell]);
    check(gaspi_allreduce(&sum, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_ULONG, group_, GASPI_BLOCK));
    if (place_ == 0) std::printf("checksum %016lx\n", sum);
  }

  void recover() {
    const std::size_t dead = find_dead();
    if (dead == stretches_.size()) throw RankDied{};
    Stretch& heir = stretches_[keeper_of(dead)];
    heir = {heir.owner, std::min(heir.begin, stretches_[dead].begin),
            std::max(heir.end, stretches_[dead].end)};
    stretches_.erase(stretches_.begin() + std::ptrdiff_t(dead));
    if (dead < place_) --place_;

    check(gaspi_queue_purge(queue, GASPI_BLOCK));
    check(gaspi_group_create(&group_));
    for (const Stretch& stretch : stretches_) check(gaspi_group_add(group_, stretch.owner));
    check(gaspi_group_commit(group_, GASPI_BLOCK));
    // Now nobody writes to it any more. With it go the notifications of the steps that are undone.
    gaspi_segment_delete(work);
    // If a checkpoint's barrier has ended for anybody, all of that checkpoint has landed.
    check(gaspi_allreduce(&saved_, &saved_, 1, GASPI_OP_MAX, GASPI_TYPE_UINT, group_, GASPI_BLOCK));
    if (place_ == 0)
      std::printf("%zu ranks go on from step %u\n", stretches_.size(),
                  saved_ * checkpoint_interval);
  }

 private:
  // The neighbour that holds a stretch's checkpoints.
  [[nodiscard]] std::size_t keeper_of(std::size_t place) const {
    return place == 0 ? std::min<std::size_t>(1, stretches_.size() - 1) : place - 1;
  }

  [[nodiscard]] std::size_t find_dead() const {
    std::vector<gaspi_state_t> states(rank_count_);
    check(gaspi_state_vec_get(states.data()));
    const auto is_dead = [&](const Stretch& stretch) {
      return states[stretch.owner] == GASPI_STATE_CORRUPT;
    };
    return std::find_if(stretches_.begin(), stretches_.end(), is_dead) - stretches_.begin();
  }

  void save(unsigned step) {
    const auto [owner, begin, end] = stretches_[place_];
    for (const gaspi_rank_t holder : {owner, stretches_[keeper_of(place_)].owner}) {
      check(gaspi_write(work, offset_of(step, begin), holder, checkpoints,
                        offset_of(saved_ + 1, begin), (end - begin) * sizeof(double), queue,
                        GASPI_BLOCK));
    }
    check(gaspi_wait_remote(queue, GASPI_BLOCK));
    check(gaspi_barrier(group_, GASPI_BLOCK));
    ++saved_;
  }

  // A notification's ID tells the step's copy, and the side from which the cell comes.
  void exchange_edges(unsigned step) {
    const auto send = [&](const Stretch& to, std::size_t cell, unsigned side) {
      check(gaspi_write_notify(work, offset_of(step, cell), to.owner, work, offset_of(step, cell),
                               sizeof(double), step % 2 * 2 + side, 1, queue, GASPI_BLOCK));
    };
    const bool has_left = place_ > 0;
    const bool has_right = place_ + 1 < stretches_.size();
    if (has_left) send(stretches_[place_ - 1], stretches_[place_].begin, 1);
    if (has_right) send(stretches_[place_ + 1], stretches_[place_].end - 1, 0);
    if (has_left) await(step % 2 * 2);
    if (has_right) await(step % 2 * 2 + 1);
    check(gaspi_wait(queue, GASPI_BLOCK));
  }

  void await(gaspi_notification_id_t id) const {
    gaspi_return_t result = GASPI_TIMEOUT;
    while ((result = gaspi_notify_waitsome(work, id, 1, &id, 20)) == GASPI_TIMEOUT) {
      if (find_dead() != stretches_.size()) throw RankDied{};
    }
    check(result);
    check(gaspi_notify_reset(work, id, nullptr));
  }

  gaspi_rank_t rank_ = 0;
  gaspi_rank_t rank_count_ = 0;
  gaspi_group_t group_ = GASPI_GROUP_ALL;
  std::vector<Stretch> stretches_;
  std::size_t place_ = 0;
  unsigned saved_ = 0;  // The number of the last checkpoint.
};

}  // namespace

int main(int argc, char** argv) {
  const int victim = argc == 3 ? std::stoi(argv[1]) : -1;
  const auto fatal_step = static_cast<unsigned>(argc == 3 ? std::stoi(argv[2]) : 0);
  try {
    check(gaspi_proc_init(GASPI_BLOCK));
    Solver solver;
    try {
      solver.solve(victim, fatal_step);
    } catch (const RankDied&) {
      solver.recover();
      solver.solve(victim, fatal_step);
    }
    check(gaspi_proc_term(GASPI_BLOCK));
  } catch (const RankDied&) {
    std::fprintf(stderr, "stencil: a rank died at the very start or end, or two did\n");
    return 1;
  }
}
