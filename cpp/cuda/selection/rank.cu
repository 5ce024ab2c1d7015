// Lists the best scores of each row in order. It cuts off the other scores (rank_cut.cuh), and
// sorts the survivors.
//
// The sort is a merge sort of indices. Blocks first sort runs of 1,024, and each later kernel
// merges four runs into one. Only the device knows how many scores survive, so the host launches
// enough merges for a full result, and a merge that is not needed returns at once.
#include <vector>

#include "cuda/selection/rank_cut.cuh"

namespace roipool::cuda {
namespace ranking {
namespace {

constexpr int kFirstRun = 1024;
constexpr int kMergeThreads = 256;
constexpr int kWays = 4;
// About as many threads as a large card runs at once. With more work than that, blocks loop.
constexpr int kMostThreads = 1 << 18;

// One batch entry's survivors, at the stage where they lie in sorted runs of length `run`.
template <class Real>
struct Survivors {
  const Real* scores;
  uint32_t count;
  // A merge reads `runs` and writes `merged`. The arrays `spare` and `order` take these roles in
  // turn, such that the last merge writes to `order`.
  int32_t *runs, *merged;

  __device__ __forceinline__ Survivors(const SelectProblem& problem, int64_t entry, int64_t run)
      : scores(static_cast<const Real*>(problem.scores) + entry * problem.count),
        count(*State<Real>(problem, entry).survivors) {
    bool are_in_order = true;
    for (; run < count; run *= kWays) are_in_order = !are_in_order;
    runs = (are_in_order ? problem.order : problem.spare) + entry * problem.size;
    merged = (are_in_order ? problem.spare : problem.order) + entry * problem.size;
  }

  __device__ __forceinline__ Ranked<Real> with_key(int32_t index) const {
    return {rank_key<Real>(__ldg(scores + index)), index};
  }
};

// Sorts the items of the first `count` threads with a bitonic network. Thread i gets back the item
// of place i.
template <class Real>
__device__ __forceinline__ Ranked<Real> sort_in_block(Ranked<Real> own, uint32_t count) {
  // The steps use the two rows of `offers` in turn, and so need only one barrier each.
  __shared__ Ranked<Real> offers[2][kFirstRun];
  int row = 0;
  for (unsigned half = 1; half < count; half *= 2) {
    const bool rises = (threadIdx.x & 2 * half) == 0;
    for (unsigned distance = half; distance > 0; distance /= 2) {
      Ranked<Real> other;
      if (distance < 32) {
        other = {__shfl_xor_sync(kWholeWarp, own.key, static_cast<int>(distance)),
                 __shfl_xor_sync(kWholeWarp, own.index, static_cast<int>(distance))};
      } else {
        offers[row][threadIdx.x] = own;
        __syncthreads();
        other = offers[row][threadIdx.x ^ distance];
        row ^= 1;
      }
      const bool wants_lower = rises == ((threadIdx.x & distance) == 0);
      if ((other < own) == wants_lower) own = other;
    }
  }
  __syncthreads();
  return own;
}

// Sorts each run of kFirstRun survivors. A block's number of threads is a power of two: kFirstRun,
// or fewer if fewer can hold the whole result.
template <class Real>
__global__ void __launch_bounds__(kFirstRun)
    sort_runs(const __grid_constant__ SelectProblem problem) {
  const Survivors<Real> survivors(problem, blockIdx.x, kFirstRun);
  const int64_t row = blockIdx.x * problem.size;
  for (uint32_t first = blockIdx.y * kFirstRun; first < problem.size;
       first += gridDim.y * kFirstRun) {
    const uint32_t place = first + threadIdx.x;
    const bool is_present = place < survivors.count;
    if (!is_present && place < problem.size) problem.order[row + place] = -1;
    if (first >= survivors.count) continue;
    const Ranked<Real> own = is_present ? survivors.with_key(problem.spare[row + place])
                                        : Ranked<Real>{~RankKey<Real>{0}, 0};
    const int32_t index =
        sort_in_block(own, min(survivors.count - first, uint32_t{kFirstRun})).index;
    if (is_present) survivors.runs[place] = index;
  }
}

// Merges each kWays runs into one. A thread takes one item. The item's new place is its place in
// its own run, plus the number of items before it in each of the other runs. The thread finds those
// numbers by bisecting all the other runs at once.
template <class Real>
__global__ void __launch_bounds__(kMergeThreads)
    merge_runs(const __grid_constant__ SelectProblem problem, int run_bits) {
  const uint32_t run = 1U << run_bits;
  const Survivors<Real> survivors(problem, blockIdx.x, run);
  if (survivors.count <= run) return;
  for (uint32_t place = blockIdx.y * kMergeThreads + threadIdx.x; place < survivors.count;
       place += gridDim.y * kMergeThreads) {
    const Ranked<Real> own = survivors.with_key(survivors.runs[place]);
    const uint32_t own_run = place >> run_bits;
    uint32_t starts[kWays - 1], ends[kWays - 1], cuts[kWays - 1];
    for (int i = 0; i < kWays - 1; ++i) {
      cuts[i] = starts[i] = (own_run ^ (i + 1)) << run_bits;
      ends[i] = starts[i] < survivors.count ? min(starts[i] + run, survivors.count) : 0;
    }
    for (uint32_t step = run; step > 0; step /= 2) {
      int32_t probes[kWays - 1];
      for (int i = 0; i < kWays - 1; ++i) {
        // Past a run's end, the item is compared with itself, so the cut does not move.
        probes[i] = cuts[i] + step - 1 < ends[i] ? survivors.runs[cuts[i] + step - 1] : own.index;
      }
      for (int i = 0; i < kWays - 1; ++i) cuts[i] += survivors.with_key(probes[i]) < own ? step : 0;
    }
    uint32_t target = place - (own_run % kWays << run_bits);
    for (int i = 0; i < kWays - 1; ++i) target += cuts[i] - starts[i];
    survivors.merged[target] = own.index;
  }
}

// The digits that the passes count by: the key's and then the index's, each from the highest down.
// There are none if the result has room for all the scores.
template <class Real>
std::vector<Digit> digits_to_count(const SelectProblem& problem) {
  std::vector<Digit> digits;
  if (problem.size >= problem.count) return digits;
  const auto add = [&](bool is_of_index, int end, int begin) {
    for (; end > begin; end -= kDigitBits) {
      const int shift = greater(end - kDigitBits, begin);
      digits.push_back({is_of_index, shift, end - shift});
    }
  };
  add(false, 8 * sizeof(Real), 0);
  add(true, bits_to_hold(problem.count), kUnreadBits);
  return digits;
}

template <class Real>
void enqueue_ranking(const SelectProblem& problem, Stream stream) {
  const auto grid = [&](int64_t items, int tile, int threads) {
    const int64_t most = ceil_div(kMostThreads / threads, problem.batch);
    return Grid{problem.batch, lesser(ceil_div(items, tile), most)};
  };
  const std::vector<Digit> digits = digits_to_count<Real>(problem);
  const auto passes_bytes = static_cast<int64_t>(digits.size() * sizeof(Pass<Real>));
  if (problem.state_bytes < kRankHeaderBytes + passes_bytes) {
    throw std::invalid_argument("the workspace is too small");
  }
  clear(problem.state, problem.batch * problem.state_bytes, stream);

  const Grid scan = grid(problem.count, kScanTile, kScanThreads);
  Step step{};
  for (const Digit& digit : digits) {
    launch<count_by_digit<Real>>(scan, kScanThreads, stream, problem, step, digit);
    step = {step.pass + 1, digit};
  }
  launch<list_survivors<Real>>(scan, kScanThreads, stream, problem, step);

  const int size_bits = bits_to_hold(problem.size);
  launch<sort_runs<Real>>(grid(problem.size, kFirstRun, kFirstRun),
                          1 << clip(size_bits, 5, bits_to_hold(kFirstRun)), stream, problem);
  for (int bits = bits_to_hold(kFirstRun); bits < size_bits; bits += bits_to_hold(kWays)) {
    launch<merge_runs<Real>>(grid(problem.size, kMergeThreads, kMergeThreads), kMergeThreads,
                             stream, problem, bits);
  }
}

}  // namespace
}  // namespace ranking

template <>
void solve(const SelectProblem& problem, Stream stream) {
  if (problem.batch == 0 || problem.size == 0) return;
  with_real(problem.element,
            [&](auto type) { ranking::enqueue_ranking<decltype(type)>(problem, stream); });
}

}  // namespace roipool::cuda
