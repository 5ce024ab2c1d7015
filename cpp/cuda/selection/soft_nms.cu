// Soft-NMS. A block takes one batch entry, and each thread owns the scores of every 1,024th box.
//
// Each step finds the leader, the remaining box with the best score, and lowers the scores of the
// boxes that overlap it. The next step must wait for the new scores, so a step is kept short. The
// search for the leader takes one barrier. A thread holds its first few boxes in registers, and
// only tests whether they touch the leader. The few boxes that touch it are dealt out among the
// lanes of the warp, which then usually computes all their IoUs in one turn.
#include "common/selection/rank.h"
#include "common/selection/soft_nms.h"
#include "cuda/runtime/warp.cuh"

namespace roipool::cuda {
namespace {

constexpr int kThreads = 1024;

// The best of the lanes' items. Only an item with the highest key, which stands for no box, may
// have a negative index.
template <class Real>
__device__ __forceinline__ Ranked<Real> best_of_warp(Ranked<Real> own) {
  const RankKey<Real> key = least_of_warp(own.key);
  return {key, static_cast<int32_t>(least_of_warp(own.key == key ? own.index : ~0U))};
}

// The index of the block's leader, or -1. The steps use the two rows of `of_warps` in turn, so that
// one barrier is enough.
template <class Real>
__device__ __forceinline__ int32_t find_leader(Leader<Real> own, int64_t step) {
  __shared__ Ranked<Real> of_warps[2][kThreads / 32];
  const Ranked<Real> best = best_of_warp<Real>(
      {own.index < 0 ? ~RankKey<Real>{0} : rank_key<Real>(own.score), own.index});
  if (threadIdx.x % 32 == 0) of_warps[step % 2][threadIdx.x / 32] = best;
  __syncthreads();
  return best_of_warp(of_warps[step % 2][threadIdx.x % 32]).index;
}

template <class Real>
using SoftCandidate = Candidate<OverlapRule<Real>>;

template <class Real>
__device__ __forceinline__ bool touches(const SoftCandidate<Real>& a,
                                        const SoftCandidate<Real>& b) {
  return ((a.box.x1 < b.box.x2) & (b.box.x1 < a.box.x2) & (a.box.y1 < b.box.y2) &
          (b.box.y1 < a.box.y2) & (a.group == b.group)) |
         (a.index == b.index);
}

// A box's score after the leader has lowered it. The leader's own score becomes NaN, so that the
// leader is never chosen again.
template <class Real>
__device__ __forceinline__ Real rescored(const Decay<Real>& decay,
                                         const SoftCandidate<Real>& leader,
                                         const SoftCandidate<Real>& own, Real score) {
  if (own.index == leader.index) return not_a_number<Real>();
  const Real iou = decay.rule.iou(leader.box, own.box, decay.rule.most_shared(leader.box, own.box));
  return iou > decay.rule.threshold ? score * decay.factor(iou) : score;
}

// Lists the warp's boxes that touch the leader, and returns how many there are. A whole warp must
// call this.
template <class Real, int N>
__device__ __forceinline__ unsigned list_neighbours(const SoftCandidate<Real>& leader,
                                                    const SoftCandidate<Real> (&boxes)[N],
                                                    uint16_t* list) {
  bool are_near[N];
  unsigned votes[N];
  for (int k = 0; k < N; ++k) are_near[k] = touches(leader, boxes[k]);
  for (int k = 0; k < N; ++k) votes[k] = __ballot_sync(kWholeWarp, are_near[k]);
  const unsigned lane = threadIdx.x % 32;
  unsigned before[N];
  for (int k = 0; k < N; ++k) before[k] = __popc(votes[k] & ((1U << lane) - 1));
  unsigned count = 0;
  for (int k = 0; k < N; count += __popc(votes[k++])) {
    // A box that does not touch the leader goes to a spare place, which is quicker than a branch.
    list[are_near[k] ? count + before[k] : 32 * N + lane] = boxes[k].index;
  }
  __syncwarp();
  return count;
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 1)
    rescore(const __grid_constant__ SoftProblem problem) {
  constexpr int kHeld = 16 / sizeof(Real);
  __shared__ Real held_scores[kHeld * kThreads];
  __shared__ uint16_t neighbours[kThreads / 32][32 * (kHeld + 1)];

  const int64_t entry = blockIdx.x;
  const int64_t first = entry * problem.count;
  const auto count = static_cast<uint32_t>(problem.count);
  const Decay<Real> decay = problem.decay<Real>(entry);
  const Leader<Real> nobody = problem.nobody<Real>(entry);
  const Real* const rows = static_cast<const Real*>(problem.boxes) + 4 * first;
  const int32_t* const groups = problem.groups + first;
  const Real* const given = static_cast<const Real*>(problem.scores) + first;
  Real* const other_scores = static_cast<Real*>(problem.remaining) + first;
  const auto candidate = [&](uint32_t i) {
    return SoftCandidate<Real>{decay.rule.box(rows + uint64_t{4} * i), groups[i],
                               static_cast<int32_t>(i)};
  };
  const auto best_held = [&] {
    Real scores[kHeld];
    for (int k = 0; k < kHeld; ++k) scores[k] = held_scores[k * kThreads + threadIdx.x];
    Leader<Real> best = nobody;
    for (int k = 0; k < kHeld; ++k) {
      best.take_later({scores[k], static_cast<int32_t>(k * kThreads + threadIdx.x)});
    }
    return best;
  };

  SoftCandidate<Real> held[kHeld];
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    const uint32_t i = k * kThreads + threadIdx.x;
    // A place past the last box gets a box that touches nothing.
    held[k] =
        i < count ? candidate(i) : SoftCandidate<Real>{{not_a_number<Real>(), 0, 0, 0, 0}, 0, -1};
    held_scores[i] = i < count ? given[i] : not_a_number<Real>();
  }
  Leader<Real> own = best_held();
  for (uint32_t i = kHeld * kThreads + threadIdx.x; i < count; i += kThreads) {
    own.take_later({other_scores[i] = given[i], static_cast<int32_t>(i)});
  }

  int64_t place = 0;
  for (; place < problem.size; ++place) {
    const int32_t index = find_leader(own, place);
    if (index < 0) break;
    if (own.index == index) problem.write(entry, place, own);
    const SoftCandidate<Real> leader = candidate(index);

    uint16_t* const list = neighbours[threadIdx.x / 32];
    const unsigned listed = list_neighbours(leader, held, list);
#pragma unroll 1
    for (unsigned i = threadIdx.x % 32; i < listed; i += 32) {
      held_scores[list[i]] = rescored(decay, leader, candidate(list[i]), held_scores[list[i]]);
    }
    __syncwarp();
    own = best_held();
#pragma unroll 1
    for (uint32_t i = kHeld * kThreads + threadIdx.x; i < count; i += kThreads) {
      const SoftCandidate<Real> box = candidate(i);
      if (touches(leader, box)) other_scores[i] = rescored(decay, leader, box, other_scores[i]);
      own.take_later({other_scores[i], box.index});
    }
  }
  for (place += threadIdx.x; place < problem.size; place += kThreads) {
    problem.write(entry, place, nobody);
  }
}

}  // namespace

template <>
void solve(const SoftProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch<rescore<decltype(type)>>({problem.batch}, kThreads, stream, problem);
  });
}

}  // namespace roipool::cuda
