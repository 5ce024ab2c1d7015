// The custom calls that put scores in order.
#pragma once

#include "common/selection/rank.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct Rank {
  static constexpr const char* kName = "jax_roipool_rank_v1";

  static RankProblem parse(Buffer scores, Buffer takes_part, Output order) {
    const Batch batch(scores, 1);
    const Element element = element_of(scores);
    const int64_t count = from_end(scores, 1);
    const int64_t size = from_end(*order, 1);
    require(count <= kMaxIndex, "scores", "are too many");
    return {element,
            batch.size(),
            count,
            size,
            batch.data("scores", scores, real_type(element), {count}),
            batch.data<Boolean>("takes_part", takes_part, DataType::PRED, {count}),
            batch.data<int32_t>("order", *order, DataType::S32, {size})};
  }
};

// The ranking on CUDA. Scores are [rows, classes], and `takes_part` is [rows, 1 or classes].
struct RankTable {
  static constexpr const char* kName = "jax_roipool_rank_v2";
  static constexpr const char* kAttributes[] = {"skips_nan"};

  static SelectProblem parse(Buffer scores, Buffer takes_part, Buffer thresholds, Output order,
                             Output spare, Output state, bool skips_nan) {
    const Batch batch(scores, 2);
    const Element element = element_of(scores);
    const int64_t rows = from_end(scores, 2);
    const int64_t classes = from_end(scores, 1);
    const int64_t size = from_end(*order, 1);
    const bool by_rows = from_end(takes_part, 1) != classes;
    require(std::max(size, rows * classes) <= kMaxIndex, "scores", "are too many");
    require(size >= rows * classes || size > kRankSlack, "order", "has no room to work in");
    const Bytes workspace = batch.workspace(*state);
    return {{element, batch.size(), rows * classes, size,
             batch.data("scores", scores, real_type(element), {rows, classes}),
             batch.data<Boolean>("takes_part", takes_part, DataType::PRED,
                                 {rows, by_rows ? 1 : classes}),
             batch.data<int32_t>("order", *order, DataType::S32, {size})},
            static_cast<int32_t>(by_rows ? std::clamp<int64_t>(classes, 1, kMaxIndex) : 1),
            batch.data("thresholds", thresholds, real_type(element), {}),
            skips_nan,
            batch.data<int32_t>("spare", *spare, DataType::S32, {size}),
            workspace.data,
            workspace.size};
  }
};

}  // namespace roipool::ffi
