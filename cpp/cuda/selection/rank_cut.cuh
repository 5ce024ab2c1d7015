// Finds where to cut a row of scores so that about the best `size` remain, without sorting it.
//
// This is radix selection. Each score has a place in a strict order: by its key, and then by its
// index. Read the key and the index as one long number. A pass counts the scores by the next digit
// (11 bits) of that number, and the counts tell in which bucket the last wanted score lies. The
// next pass looks only inside that bucket. The search ends as soon as all scores up to the bucket's
// end fit in the result, which has kRankSlack places to spare. That usually takes two passes, and
// later passes return at once. The digits of the index are needed only if thousands of scores are
// equal.
#pragma once

#include "common/selection/rank.h"
#include "cuda/runtime/warp.cuh"

namespace roipool::cuda::ranking {

constexpr int kScanThreads = 256;
constexpr int kScoresPerThread = 8;
constexpr int kScanTile = kScanThreads * kScoresPerThread;
constexpr int kDigitBits = 11;
constexpr int kBuckets = 1 << kDigitBits;
// Scores that differ only in these last bits of their index always fit in the slack.
constexpr int kUnreadBits = 11;
static_assert(1 << kUnreadBits == kRankSlack);

// The bits that one pass counts by.
struct Digit {
  bool is_of_index;
  int shift, bits;

  template <class Real>
  __device__ __forceinline__ unsigned of(const Ranked<Real>& item) const {
    const RankKey<Real> word = is_of_index ? item.index : item.key;
    return static_cast<unsigned>(word >> shift) & ((1U << bits) - 1);
  }
};

// The range of scores from `low` to `high`, inclusive, that holds the last wanted score.
template <class Real>
struct Bucket {
  Ranked<Real> low, high;
  uint32_t before;  // how many scores come before `low`
  bool is_final;    // whether all scores up to `high` fit in the result

  __device__ __forceinline__ static Bucket everything(bool is_final) {
    return {{0, 0}, {~RankKey<Real>{0}, INT32_MAX}, 0, is_final};
  }

  // Narrows the bucket to the scores whose `digit` has this value.
  __device__ __forceinline__ void narrow(Digit digit, unsigned value) {
    if (digit.is_of_index) {
      low.index |= static_cast<int32_t>(value << digit.shift);
      high.index = low.index | ((1 << digit.shift) - 1);
    } else {
      low.key |= RankKey<Real>{value} << digit.shift;
      high.key = low.key | ((RankKey<Real>{1} << digit.shift) - 1);
    }
  }
};

// What a pass leaves for the next, in the zeroed workspace.
template <class Real>
struct Pass {
  Bucket<Real> searched;
  uint32_t counts[kBuckets];
};

// The workspace of one batch entry: the number of scores that survive the cut, and then the passes.
template <class Real>
struct State {
  static_assert(sizeof(Pass<Real>) <= kRankPassBytes);

  uint32_t* survivors;
  Pass<Real>* passes;

  __device__ __forceinline__ State(const SelectProblem& problem, int64_t entry) {
    char* const bytes = static_cast<char*>(problem.state) + entry * problem.state_bytes;
    survivors = reinterpret_cast<uint32_t*>(bytes);
    passes = reinterpret_cast<Pass<Real>*>(bytes + kRankHeaderBytes);
  }
};

// The number of a kernel's pass, and the digit that the previous pass counted by.
struct Step {
  int pass;
  Digit last_digit;
};

// The bucket that the earlier passes have led to. Every block works it out for itself.
template <class Real>
__device__ __forceinline__ Bucket<Real> bucket_at(const SelectProblem& problem, int64_t entry,
                                                  Step step) {
  constexpr int kShare = kBuckets / kScanThreads;
  __shared__ uint32_t warp_totals[kScanThreads / 32];
  __shared__ Bucket<Real> found;

  if (step.pass == 0) return Bucket<Real>::everything(problem.size >= problem.count);
  const Pass<Real>& last = State<Real>(problem, entry).passes[step.pass - 1];
  Bucket<Real> bucket = last.searched;
  if (bucket.is_final) return bucket;

  uint32_t counts[kShare];
  uint32_t own = 0;
  for (int i = 0; i < kShare; ++i) own += counts[i] = last.counts[threadIdx.x * kShare + i];
  const PrefixSum<uint32_t> sum = prefix_sum(own, warp_totals);
  bucket.is_final = bucket.before + sum.total <= problem.size;
  if (bucket.is_final) return bucket;

  const auto wanted = static_cast<uint32_t>(problem.size - kRankSlack);
  uint32_t before = bucket.before + sum.before;
  for (int i = 0; i < kShare; before += counts[i++]) {
    if (before < wanted && before + counts[i] >= wanted) {
      bucket.narrow(step.last_digit, threadIdx.x * kShare + i);
      found = {bucket.low, bucket.high, before, before + counts[i] <= problem.size};
    }
  }
  __syncthreads();
  return found;
}

// Reads one batch entry's scores a tile at a time, and chooses the scores that lie from `low` to
// `high` and take part.
template <class Real>
class Scan {
 public:
  __device__ __forceinline__ Scan(const SelectProblem& problem, int64_t entry, Ranked<Real> low,
                                  Ranked<Real> high)
      : scores_(static_cast<const Real*>(problem.scores) + entry * problem.count),
        takes_part_(problem.takes_part + entry * (problem.count / problem.sharing)),
        count_(problem.count),
        sharing_(problem.sharing),
        low_(greater(low, Ranked<Real>{problem.skips_nan, 0})),
        high_(high) {
    const Real threshold = static_cast<const Real*>(problem.thresholds)[entry];
    if (threshold == threshold) high_ = lesser(high, {rank_key<Real>(threshold) - 1, INT32_MAX});
  }

  // Loads this thread's scores of the tile that begins at `first` into `items`. Returns a mask with
  // a bit set for each chosen score.
  __device__ __forceinline__ unsigned choose(uint32_t first,
                                             Ranked<Real> (&items)[kScoresPerThread]) const {
    Real scores[kScoresPerThread];
    for (int i = 0; i < kScoresPerThread; ++i) {
      scores[i] = __ldg(scores_ + min(first + i * kScanThreads + threadIdx.x, count_ - 1));
    }
    unsigned chosen = 0;
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      const uint32_t index = first + i * kScanThreads + threadIdx.x;
      items[i] = {rank_key<Real>(scores[i]), static_cast<int32_t>(index)};
      if (items[i].key < low_.key || items[i].key > high_.key) continue;  // most scores
      if (index >= count_ || items[i] < low_ || high_ < items[i]) continue;
      chosen |= unsigned{is_true(takes_part_[index / sharing_])} << i;
    }
    return chosen;
  }

 private:
  const Real* scores_;
  const Boolean* takes_part_;
  uint32_t count_, sharing_;
  Ranked<Real> low_, high_;
};

// Makes one pass. The grid, here and in `list_survivors`, is (batch entries, blocks that share an
// entry's tiles).
template <class Real>
__global__ void __launch_bounds__(kScanThreads)
    count_by_digit(const __grid_constant__ SelectProblem problem, Step step, Digit digit) {
  __shared__ uint32_t counts[kBuckets];

  const Bucket<Real> bucket = bucket_at<Real>(problem, blockIdx.x, step);
  Pass<Real>& pass = State<Real>(problem, blockIdx.x).passes[step.pass];
  if (blockIdx.y == 0 && threadIdx.x == 0) pass.searched = bucket;
  if (bucket.is_final) return;

  for (unsigned i = threadIdx.x; i < kBuckets; i += kScanThreads) counts[i] = 0;
  __syncthreads();
  const Scan<Real> scan(problem, blockIdx.x, bucket.low, bucket.high);
  for (uint32_t first = blockIdx.y * kScanTile; first < problem.count;
       first += gridDim.y * kScanTile) {
    Ranked<Real> items[kScoresPerThread];
    const unsigned chosen = scan.choose(first, items);
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      if (chosen >> i & 1) atomicAdd(&counts[digit.of(items[i])], 1U);
    }
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < kBuckets; i += kScanThreads) {
    if (counts[i] != 0) atomicAdd(&pass.counts[i], counts[i]);
  }
}

// Writes the indices of the scores up to the cut to `spare`. Their order varies from run to run,
// but they are sorted afterwards.
template <class Real>
__global__ void __launch_bounds__(kScanThreads)
    list_survivors(const __grid_constant__ SelectProblem problem, Step step) {
  const Scan<Real> scan(problem, blockIdx.x, {0, 0},
                        bucket_at<Real>(problem, blockIdx.x, step).high);
  uint32_t* const survivors = State<Real>(problem, blockIdx.x).survivors;
  int32_t* const list = problem.spare + blockIdx.x * problem.size;
  for (uint32_t first = blockIdx.y * kScanTile; first < problem.count;
       first += gridDim.y * kScanTile) {
    Ranked<Real> items[kScoresPerThread];
    const unsigned chosen = scan.choose(first, items);
    if (__ballot_sync(kWholeWarp, chosen != 0) == 0) continue;
    const uint32_t through = sum_through_lane<uint32_t>(__popc(chosen));
    const uint32_t start = threadIdx.x % 32 == 31 ? atomicAdd(survivors, through) : 0;
    uint32_t place = __shfl_sync(kWholeWarp, start, 31) + through - __popc(chosen);
#pragma unroll
    for (int i = 0; i < kScoresPerThread; ++i) {
      if (chosen >> i & 1) list[place++] = items[i].index;
    }
  }
}

}  // namespace roipool::cuda::ranking
