// Greedy suppression as a chain of blocks, one for each round of candidates.
//
// All blocks test their round against itself at once, and then against the kept boxes as earlier
// blocks publish them. A block waits only for blocks with earlier tickets, which have all started.
// While the candidates come in the order of their groups, earlier groups' kept boxes are skipped.
#pragma once

#include "common/nms.h"
#include "cuda/launch.cuh"
#include "cuda/packet.cuh"

namespace roipool::cuda::chain {

constexpr int kRound = 256;
constexpr int kSlices = 4;  // threads for each candidate
constexpr int kThreads = kRound * kSlices;
constexpr int kWords = kRound / 32;

// The workspace is zeroed words: the ticket, and then this for each batch entry.
struct alignas(8) Progress {
  uint32_t rounds : 31;
  uint32_t is_mixed : 1;  // whether those rounds' groups were out of order
  int32_t kept;
};

// The first four fields, which the cheap test needs, are read in one access.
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

// The greedy answer is the one fixed point of "alive, and no rival wins". Each pass settles at
// least one more candidate, and a few passes usually settle all. Returns a bit for each winner.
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
    if (!__syncthreads_or(wins != won)) return current;
  }
}

// Of kept boxes in the order of their groups, a place up to a round before the first of `group`.
template <class GroupOf>
__device__ __forceinline__ int skip_to(int32_t group, const int32_t* kept, int low, int high,
                                       GroupOf group_of) {
  while (high - low > kRound) {
    const int middle = low + (high - low) / 2;
    (group_of(__ldcg(kept + middle)) < group ? low : high) = middle;
  }
  return low;
}

// Asking for one block to a processor leaves it the registers that it needs not to spill.
template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    suppress(const __grid_constant__ ChainedSuppressProblem problem) {
  __shared__ Rivals<Rule> tile;
  __shared__ uint32_t rivals[kWords][kRound], alive[kWords], winners[2][kWords];
  __shared__ unsigned long long message;

  const auto own = static_cast<int>(threadIdx.x % kRound);
  const auto slice = static_cast<int>(threadIdx.x / kRound);
  auto* const workspace = static_cast<unsigned long long*>(problem.workspace);

  if (threadIdx.x == 0) message = atomicAdd(workspace, 1ULL);
  __syncthreads();
  const auto round = static_cast<int>(message / problem.batch);
  const auto entry = static_cast<int64_t>(message % problem.batch);
  const int64_t end = problem.ends == nullptr
                          ? problem.candidates
                          : lesser<int64_t>(problem.ends[entry], problem.candidates);
  if (round > 0 && int64_t{round} * kRound >= end) return;
  int32_t* const result = problem.kept + entry * problem.size;
  unsigned long long* const shared_progress = workspace + 1 + entry;
  __syncthreads();
  if (threadIdx.x == 0) message = load_acquire(shared_progress);
  __syncthreads();
  if (bit_cast<Progress>(message).kept == problem.size) return;

  const Rule rule = problem.rule<Rule>(entry);
  const int64_t place = int64_t{round} * kRound + own;
  const int32_t* const order = problem.order + entry * problem.candidates;
  const Candidate<Rule> candidate = problem.candidate(rule, entry, place < end ? order[place] : -1);

  bool is_mixed = false;
  if (slice == 0) {
    tile.put(own, candidate);
    const unsigned present = __ballot_sync(kWholeWarp, candidate.index >= 0);
    if (own % 32 == 0) alive[own / 32] = present;
  } else if (slice == 1 && candidate.index >= 0 && place > 0) {
    const Candidate<Rule> previous = problem.candidate(rule, entry, order[place - 1]);
    is_mixed = previous.index < 0 || previous.group > candidate.group;
  }
  is_mixed = __syncthreads_or(is_mixed);
  const int32_t first_group = tile.group[0];
  for (int word = slice; word < kWords; word += kSlices) {
    uint32_t bits = 0;
    if (word <= own / 32) {
#pragma unroll 4
      for (int i = 0; i < 32; ++i) {
        bits |= uint32_t{tile.beats(32 * word + i, candidate, rule)} << i;
      }
      if (word == own / 32) bits &= (1U << own % 32) - 1;
    }
    rivals[word][own] = bits;
  }

  int kept = 0;
  bool beaten = candidate.index < 0;
  for (Progress progress{}; progress.rounds < round;) {
    __syncthreads();
    if (threadIdx.x == 0) {
      do {
        message = load_acquire(shared_progress);
      } while (bit_cast<Progress>(message).rounds == progress.rounds);
    }
    __syncthreads();
    progress = bit_cast<Progress>(message);
    if (progress.kept == problem.size) return;
    is_mixed |= progress.is_mixed;
    if (!is_mixed) {
      kept = skip_to(first_group, result, kept, progress.kept,
                     [&](int32_t index) { return problem.candidate(rule, entry, index).group; });
    }
    while (kept < progress.kept) {
      const int count = min(kRound, progress.kept - kept);
      if (slice == 0 && own < count) {
        tile.put(own, problem.candidate(rule, entry, __ldcg(result + kept + own)));
      }
      __syncthreads();
      if (!beaten) {
#pragma unroll 4
        for (int i = slice; i < count; i += kSlices) beaten |= tile.beats(i, candidate, rule);
      }
      kept += count;
      if (kept < progress.kept) __syncthreads();
    }
  }
  const unsigned losers = __ballot_sync(kWholeWarp, beaten);
  if (own % 32 == 0) atomicAnd(&alive[own / 32], ~losers);
  __syncthreads();

  const uint32_t* const wins = settle(alive, rivals, winners);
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
  __syncthreads();
  if (threadIdx.x == 0) {
    const Progress progress{static_cast<uint32_t>(round) + 1, is_mixed, kept};
    store_release(shared_progress, bit_cast<unsigned long long>(progress));
  }
  if ((int64_t{round} + 1) * kRound < end) return;
  for (int64_t i = int64_t{kept} + threadIdx.x; i < problem.size; i += kThreads) result[i] = -1;
}

template <template <class> class Rule>
void enqueue_rounds(const ChainedSuppressProblem& problem, Stream stream) {
  if (problem.batch == 0 || problem.size == 0) return;
  const int64_t rounds = greater<int64_t>(1, ceil_div(problem.candidates, kRound));
  clear(problem.workspace, 8 * (1 + problem.batch), stream);
  with_real(problem.element, [&](auto type) {
    launch(suppress<Rule<decltype(type)>>, {rounds * problem.batch}, kThreads, stream, problem);
  });
}

}  // namespace roipool::cuda::chain
