// Greedy suppression as a chain of rounds, each of 256 candidates in the order of their scores.
//
// A candidate is kept unless an earlier kept box beats it, by overlapping it too much within the
// same group. So a round needs the results of all earlier rounds, but most of its work does not,
// and many blocks work at once. Each block draws a ticket for a round. It tests the round's
// candidates against each other, and then against the kept boxes as earlier rounds publish them.
// Only a round's last short step is serial: the block settles which of the round's candidates win,
// appends the winners to the kept boxes, and publishes the new count.
//
// A block waits only for earlier tickets, whose blocks are all running, so the chain cannot lock
// up. As long as the candidates are sorted by group, a round skips the kept boxes of earlier
// groups.
#pragma once

#include "common/selection/nms.h"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/packet.cuh"

namespace roipool::cuda::chain {

constexpr int kRound = 256;
constexpr int kSlices = 4;  // threads for each candidate
constexpr int kThreads = kRound * kSlices;
constexpr int kWords = kRound / 32;
// Several times the blocks that a card runs at once. With more rounds than this, each block takes
// several rounds.
constexpr int kMostBlocks = 1024;

// A batch entry's workspace is two zeroed 64-bit words: the next ticket, and a Progress.
struct alignas(8) Progress {
  uint32_t rounds : 31;
  uint32_t is_mixed : 1;  // whether the finished rounds' groups were out of order
  int32_t kept;
};

// Up to kRound boxes in shared memory, which candidates are tested against. The cheap test,
// `most_shared`, needs only a box's first four fields, so they are read in one access.
template <class Rule>
struct Rivals {
  using Real = typename Rule::Real;
  static constexpr int kRest = kFieldsOf<Rule> - 4;

  Packet<Real, 4> first[kRound];
  Real rest[kRest][kRound];
  int32_t group[kRound];

  __device__ __forceinline__ void put(int i, const Candidate<Rule>& candidate) {
    const auto fields = bit_cast<Fields<Rule>>(candidate.box);
    first[i] = {{fields.at[0], fields.at[1], fields.at[2], fields.at[3]}};
    for (int k = 0; k < kRest; ++k) rest[k][i] = fields.at[4 + k];
    group[i] = candidate.group;
  }

  __device__ __forceinline__ bool beats(int i, const Candidate<Rule>& candidate, Rule rule) const {
    const Packet<Real, 4> c = first[i];
    Fields<Rule> winner{{c.lanes[0], c.lanes[1], c.lanes[2], c.lanes[3]}};
    const Real shared = rule.most_shared(bit_cast<ShapeOf<Rule>>(winner), candidate.box);
    if (!(shared > 0) || group[i] != candidate.group) return false;
    for (int k = 0; k < kRest; ++k) winner.at[4 + k] = rest[k][i];
    return rule.iou(bit_cast<ShapeOf<Rule>>(winner), candidate.box, shared) > rule.threshold;
  }
};

// Returns a bit for each of the round's winners. The first guess is that every candidate that is
// alive wins. Each pass makes a new guess: the alive candidates that no winner of the last guess
// beats. The passes end when the guess stays the same. Each pass puts at least one more candidate
// right, and a few passes are usually enough. If A beats B and B beats C, the guesses are ABC, A
// and AC.
__device__ __forceinline__ const uint32_t* settle(const uint32_t* alive,
                                                  const uint32_t (*rivals)[kRound],
                                                  uint32_t (*winners)[kWords]) {
  const unsigned own = threadIdx.x;
  const bool is_alive = own < kRound && (alive[own / 32] >> own % 32 & 1);
  const uint32_t* current = alive;
  bool wins = is_alive;
  for (int pass = 0;; ++pass) {
    const bool won = wins;
    if (own < kRound) {
      uint32_t lost = 0;
      for (int word = 0; word < kWords; ++word) lost |= rivals[word][own] & current[word];
      wins = is_alive && lost == 0;
      const unsigned votes = __ballot_sync(kWholeWarp, wins);
      if (own % 32 == 0) winners[pass % 2][own / 32] = votes;
    }
    current = winners[pass % 2];
    // All threads have written this pass's row of `winners` before any thread reads it. The next
    // pass writes the other row.
    if (!__syncthreads_or(wins != won)) return current;
  }
}

// Bisects kept boxes that are sorted by group, to skip the boxes of groups before `group`. Returns
// a place at most kRound before the first box that cannot be skipped.
template <class GroupOf>
__device__ __forceinline__ int skip_to(int32_t group, const int32_t* kept, int low, int high,
                                       GroupOf group_of) {
  while (high - low > kRound) {
    const int middle = low + (high - low) / 2;
    (group_of(__ldcg(kept + middle)) < group ? low : high) = middle;
  }
  return low;
}

template <class Rule>
struct Scratch {
  Rivals<Rule> tile;
  // For each candidate, a bit for each earlier candidate of the round that beats it.
  uint32_t rivals[kWords][kRound];
  uint32_t alive[kWords], winners[2][kWords];
  unsigned long long message;
};

// One thread's part in a round. Each candidate has kSlices threads, which share out its rivals.
template <class Rule>
struct Round {
  const ChainedSuppressProblem& problem;
  Scratch<Rule>& shared;
  const int64_t entry;
  const int number;
  const int own = static_cast<int>(threadIdx.x % kRound);
  const int slice = static_cast<int>(threadIdx.x / kRound);
  const Rule rule = problem.rule<Rule>(entry);
  int32_t* const result = problem.kept + entry * problem.size;

  Candidate<Rule> candidate{};
  bool is_beaten = false;
  bool is_mixed = false;  // whether the groups are out of order, up to the end of this round
  int kept = 0;           // how many kept boxes this round has dealt with

  __device__ __forceinline__ Candidate<Rule> look_up(int32_t index) const {
    return problem.candidate(rule, entry, index);
  }

  __device__ __forceinline__ void load_candidates(int64_t end) {
    const int64_t place = int64_t{number} * kRound + own;
    const int32_t* const order = problem.order + entry * problem.candidates;
    candidate = look_up(place < end ? order[place] : -1);
    is_beaten = candidate.index < 0;
    if (slice == 0) {
      shared.tile.put(own, candidate);
      const unsigned present = __ballot_sync(kWholeWarp, candidate.index >= 0);
      if (own % 32 == 0) shared.alive[own / 32] = present;
    } else if (slice == 1 && candidate.index >= 0 && place > 0) {
      const Candidate<Rule> previous = look_up(order[place - 1]);
      is_mixed = previous.index < 0 || previous.group > candidate.group;
    }
    is_mixed = __syncthreads_or(is_mixed);  // also: `tile` and `alive` are written
  }

  __device__ __forceinline__ void test_each_other() const {
    for (int word = slice; word < kWords; word += kSlices) {
      uint32_t bits = 0;
      if (word <= own / 32) {
#pragma unroll 4
        for (int i = 0; i < 32; ++i) {
          bits |= uint32_t{shared.tile.beats(32 * word + i, candidate, rule)} << i;
        }
        if (word == own / 32) bits &= (1U << own % 32) - 1;
      }
      shared.rivals[word][own] = bits;
    }
  }

  // Tests the candidate against the kept boxes as they are published, until all earlier rounds have
  // finished. Returns false if those rounds have filled the result.
  __device__ __forceinline__ bool test_against_kept(unsigned long long* published) {
    const int32_t first_group = shared.tile.group[0];
    for (Progress progress{}; progress.rounds < number;) {
      __syncthreads();  // all threads have read the last `message`, and are done with `tile`
      if (threadIdx.x == 0) {
        do {
          shared.message = load_acquire(published);
        } while (bit_cast<Progress>(shared.message).rounds == progress.rounds);
      }
      __syncthreads();  // `message` is written, and the kept boxes that it counts are visible
      progress = bit_cast<Progress>(shared.message);
      if (progress.kept == problem.size) return false;
      is_mixed |= progress.is_mixed;
      if (!is_mixed) {
        kept = skip_to(first_group, result, kept, progress.kept,
                       [&](int32_t index) { return look_up(index).group; });
      }
      test_up_to(progress.kept);
    }
    return true;
  }

  __device__ __forceinline__ void test_up_to(int end) {
    while (kept < end) {
      const int count = min(kRound, end - kept);
      if (slice == 0 && own < count) shared.tile.put(own, look_up(__ldcg(result + kept + own)));
      __syncthreads();  // `tile` is written
      if (!is_beaten) {
#pragma unroll 4
        for (int i = slice; i < count; i += kSlices) {
          is_beaten |= shared.tile.beats(i, candidate, rule);
        }
      }
      kept += count;
      if (kept < end) __syncthreads();  // all threads are done with `tile` before it is refilled
    }
  }

  __device__ __forceinline__ void append_winners(unsigned long long* published) {
    const unsigned losers = __ballot_sync(kWholeWarp, is_beaten);
    if (own % 32 == 0) atomicAnd(&shared.alive[own / 32], ~losers);
    __syncthreads();  // every slice has struck its losers from `alive`, and written its `rivals`

    const uint32_t* const wins = settle(shared.alive, shared.rivals, shared.winners);
    int before = __popc(wins[own / 32] & ((1U << own % 32) - 1));
    int total = 0;
    for (int word = 0; word < kWords; ++word) {
      total += __popc(wins[word]);
      if (word < own / 32) before += __popc(wins[word]);
    }
    if (slice == 0 && (wins[own / 32] >> own % 32 & 1) && kept + before < problem.size) {
      result[kept + before] = candidate.index;
    }
    kept = static_cast<int>(lesser<int64_t>(kept + total, problem.size));
    __syncthreads();  // every winner is in `result` before the new count is published
    if (threadIdx.x == 0) {
      const Progress progress{static_cast<uint32_t>(number) + 1, is_mixed, kept};
      store_release(published, bit_cast<unsigned long long>(progress));
    }
  }

  __device__ __forceinline__ void fill_the_rest() const {
    for (int64_t i = int64_t{kept} + threadIdx.x; i < problem.size; i += kThreads) result[i] = -1;
  }
};

// Returns the number of the batch entry's next round; or -1 if the entry's candidates have ended,
// or its result is full.
__device__ __forceinline__ int draw_ticket(const ChainedSuppressProblem& problem, int64_t end,
                                           unsigned long long* words, unsigned long long& message) {
  if (threadIdx.x == 0) {
    const unsigned long long round = atomicAdd(words, 1ULL);
    const bool is_over = (round > 0 && static_cast<int64_t>(round) * kRound >= end) ||
                         bit_cast<Progress>(load_acquire(words + 1)).kept == problem.size;
    message = is_over ? ~0ULL : round;
  }
  __syncthreads();  // `message` is written
  return static_cast<int>(message);
}

// The grid is (batch entries, blocks for each entry), and a block takes up to `most_rounds` rounds.
// The launch bounds ask for one block on a processor, which leaves the kernel enough registers not
// to spill.
template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    suppress(const __grid_constant__ ChainedSuppressProblem problem, int most_rounds) {
  __shared__ Scratch<Rule> shared;

  const int64_t entry = blockIdx.x;
  auto* const words = static_cast<unsigned long long*>(problem.workspace) + 2 * entry;
  const int64_t end = problem.ends == nullptr
                          ? problem.candidates
                          : lesser<int64_t>(problem.ends[entry], problem.candidates);
  for (int turn = 0; turn < most_rounds; ++turn) {
    const int number = draw_ticket(problem, end, words, shared.message);
    if (number < 0) return;
    Round<Rule> round{problem, shared, entry, number};
    round.load_candidates(end);
    round.test_each_other();
    if (!round.test_against_kept(words + 1)) return;
    round.append_winners(words + 1);
    if ((int64_t{number} + 1) * kRound >= end) return round.fill_the_rest();
  }
}

template <template <class> class Rule>
void enqueue_rounds(const ChainedSuppressProblem& problem, Stream stream) {
  if (problem.batch == 0 || problem.size == 0) return;
  const int64_t rounds = greater<int64_t>(1, ceil_div(problem.candidates, kRound));
  const int64_t blocks = lesser(rounds, ceil_div(kMostBlocks, problem.batch));
  clear(problem.workspace, 4 * kChainWords * problem.batch, stream);
  with_real(problem.element, [&](auto type) {
    launch<suppress<Rule<decltype(type)>>>({problem.batch, blocks}, kThreads, stream, problem,
                                           static_cast<int>(ceil_div(rounds, blocks)));
  });
}

}  // namespace roipool::cuda::chain
