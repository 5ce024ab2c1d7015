#include "cpu/selection/soft_nms.h"
#include "cpu/boxes/shapes.h"

namespace roipool::cpu::ROIPOOL_ISA {
namespace {

// Reduces all lanes with `combine`, and returns the result in every lane.
template <int N, int Block = N / 2, class V, class Combine>
ROIPOOL_INLINE V over_lanes(V values, const Combine& combine) {
  if constexpr (Block == 0) {
    return values;
  } else {
    constexpr auto kAll = std::make_integer_sequence<int, N>{};
    return over_lanes<N, Block / 2>(combine(exchange_blocks<Block, false>(values, values, kAll),
                                            exchange_blocks<Block, true>(values, values, kAll)),
                                    combine);
  }
}

// Calls visit(block) for the blocks whose lanes are true in select(summary, first lane).
template <class Real, class Select, class Visit>
ROIPOOL_INLINE void for_blocks_where(const ScoredBoxes<Real>& boxes, const Select& select,
                                     const Visit& visit) {
  // The end of the loop over the chosen blocks is hard to predict, so one mask collects 64 blocks.
  for (int32_t first = 0; first < boxes.block_count; first += 64) {
    const int32_t count = lesser(boxes.block_count - first, 64);
    uint64_t chosen = 0;
    for (int i = 0; i < count; i += kLanes<Real>) {
      const auto lanes = select(boxes.summaries[(first + i) / kBlockSize], i % kBlockSize);
      chosen |= uint64_t{mask_bits(lanes)} << i;
    }
    for (chosen &= ~uint64_t{0} >> (64 - count); chosen != 0; chosen &= chosen - 1) {
      visit(first + __builtin_ctzll(chosen));
    }
  }
}

// Returns whether any score may have changed.
template <class Real>
ROIPOOL_INLINE bool rescore_block(ScoredBlock<Real>& block, const Shapes<OverlapRule<Real>>& winner,
                                  int32_t group, const Decay<Real>& decay) {
  using Integers = Vector<IntegerLike<Real>>;
  bool is_touched = false;
  for (int lane = 0; lane < kBlockSize; lane += kLanes<Real>) {
    const auto others = lanes_from(block.boxes, lane);
    const auto in_group = load<IntegerLike<Real>>(block.groups + lane) == group;
    const auto shared = in_group ? decay.rule.most_shared(winner, others) : Vector<Real>{};
    if (!any_greater(shared, Vector<Real>{})) continue;
    const auto iou = decay.rule.iou(winner, others, shared);
    const auto scores = load<Real>(block.scores + lane);
    store(block.scores + lane,
          iou > decay.rule.threshold ? scores * decay.template factor<Integers>(iou) : scores);
    is_touched = true;
  }
  return is_touched;
}

// The highest of `count` scores, or `least` if no score is above `least`. `at(i)` is the address of
// score `i`.
template <class Real, class At>
ROIPOOL_INLINE Real best_among(int32_t count, Real least, const At& at) {
  auto best = broadcast<Vector<Real>>(least);
  for (int32_t i = 0; i < count; i += kLanes<Real>) best = maximum(best, load<Real>(at(i)));
  return over_lanes<kLanes<Real>>(best,
                                  [](auto a, auto b) ROIPOOL_LAMBDA { return maximum(a, b); })[0];
}

// The lowest index of a box that has this score.
template <class Real>
ROIPOOL_INLINE int32_t first_with(Real score, const ScoredBoxes<Real>& boxes) {
  using Integer = IntegerLike<Real>;
  auto first = broadcast<Vector<Integer>>(INT32_MAX);
  const auto has_score = [&](const BlockSummaries<Real>& summary, int lane)
                             ROIPOOL_LAMBDA { return load<Real>(summary.best + lane) == score; };
  for_blocks_where(boxes, has_score, [&](int32_t index) ROIPOOL_LAMBDA {
    const ScoredBlock<Real>& block = boxes.blocks[index];
    for (int lane = 0; lane < kBlockSize; lane += kLanes<Real>) {
      const auto indices = load<Integer>(block.indices + lane);
      first = load<Real>(block.scores + lane) == score ? lesser(first, indices) : first;
    }
  });
  const auto lowest = [](auto a, auto b) ROIPOOL_LAMBDA { return lesser(a, b); };
  return static_cast<int32_t>(over_lanes<kLanes<Real>>(first, lowest)[0]);
}

}  // namespace

template <class Real>
Leader<Real> rescore(const ScoredBoxes<Real>& boxes, const Candidate<OverlapRule<Real>>& winner,
                     Decay<Real> decay, Leader<Real> nobody) {
  const auto box = in_every_lane<OverlapRule<Real>>(winner.box);
  const auto meets_winner = [&](const BlockSummaries<Real>& summary, int lane) ROIPOOL_LAMBDA {
    return decay.rule.most_shared(box, lanes_from(summary.hulls, lane)) > 0;
  };
  for_blocks_where(boxes, meets_winner, [&](int32_t index) ROIPOOL_LAMBDA {
    ScoredBlock<Real>& block = boxes.blocks[index];
    if (!rescore_block(block, box, winner.group, decay)) return;
    boxes.best_of(index) = best_among(kBlockSize, nobody.score,
                                      [&](int i) ROIPOOL_LAMBDA { return block.scores + i; });
  });
  const Real score = best_among(boxes.block_count, nobody.score,
                                [&](int32_t i) ROIPOOL_LAMBDA { return &boxes.best_of(i); });
  return score > nobody.score ? Leader<Real>{score, first_with(score, boxes)} : nobody;
}

template decltype(rescore<float>) rescore<float>;
template decltype(rescore<double>) rescore<double>;

}  // namespace roipool::cpu::ROIPOOL_ISA
