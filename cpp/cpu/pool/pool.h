// The SIMD kernels of max pooling, and the work that they are given.
#pragma once

#include "common/pool/pool.h"
#include "cpu/planning/jobs.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// A block of channels and a run of one batch entry's cells, counted through all its images.
struct PoolAdjointJob {
  int64_t entry;
  Range cells;
  int64_t first_channel;
  int32_t channels;
  bool bypass_cache;
};

// One row of bins of a box.
struct Strip {
  int64_t box;
  int32_t row;
  BoxKind kind;
  Range y;
  const Range* columns;
  // If not empty, the strip is pooled from the maxima of these columns over `y`. Unless it
  // restarts, it extends the maxima that the strip before it left.
  Range shared;
  bool restart;
  // With channels first, a box's bins are written out together, transposed. Until its last strip is
  // done they wait in a staging buffer, and the slot is their place there.
  bool last;
  int32_t slot;
  int32_t box_in_job;
};

struct StripList {
  const Strip* strips;
  int64_t count;
  int32_t slots;
  // Tall strips skip over bands of `band_height` rows, whose maxima are kept in a ring of `bands`.
  int32_t band_height, bands;
};

ROIPOOL_KERNEL(pool, void(const PoolProblem&, const Job&, const StripList&, Workspace&))
ROIPOOL_KERNEL(pool_adjoint, void(const PoolAdjointProblem&, const PoolAdjointJob&, Workspace&))

}  // namespace roipool::cpu
