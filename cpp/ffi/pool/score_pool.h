// The custom call of score pooling.
#pragma once

#include "common/pool/score_pool.h"
#include "ffi/buffers.h"

namespace roipool::ffi {

struct ScorePool {
  static constexpr const char* kName = "jax_roipool_score_pool_v1";
  static constexpr const char* kAttributes[] = {"channels_last"};

  static ScorePoolProblem parse(Buffer scores, Output sums, bool channels_last) {
    const Batch batch(scores, 2);
    const Element element = element_of(scores);
    const int64_t classes = from_end(*sums, 1);
    return {element,
            channels_last,
            batch.size(),
            from_end(scores, channels_last ? 2 : 1),
            from_end(scores, channels_last ? 1 : 2),
            classes,
            scores.untyped_data(),
            batch.data("sums", *sums, real_type(element), {classes})};
  }
};

}  // namespace roipool::ffi
