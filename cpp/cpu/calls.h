// The custom calls that have CPU kernels.
#pragma once

#include "cpu/solve.h"
#include "ffi/align.h"
#include "ffi/handlers.h"
#include "ffi/multi_proposal.h"
#include "ffi/multiclass_nms.h"
#include "ffi/nms.h"
#include "ffi/pool.h"
#include "ffi/score_pool.h"
#include "ffi/soft_nms.h"

namespace roipool::cpu {

struct Backend {
  static auto bind() { return xla::ffi::Ffi::Bind(); }

  template <class Call, class... Arguments>
  static void run(Arguments... arguments) {
    solve(Call::parse(arguments...));
  }
};

inline ffi::Handlers handlers() {
  using namespace ffi;
  return handlers_of<Backend, PoolV1, GatherV1, ScatterV1<Gradient::kRounded>, AlignV1,
                     AlignBytesV1, AlignAdjointV1<Gradient::kRounded>, RankV1, SuppressV1,
                     SuppressV2, MulticlassNmsV1, SoftNmsV1, MultiProposalV1, ScorePoolV1>();
}

}  // namespace roipool::cpu
