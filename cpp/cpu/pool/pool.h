// The SIMD kernels of max pooling, and the work that they are given.
#pragma once

#include "common/pool/pool.h"
#include "cpu/planning/jobs.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// One job of the backward pass: a block of channels, and a run of one batch entry's cells. The
// cells are numbered through all of the entry's images.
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
  // For each bin of the strip, the columns of the map that the bin covers.
  const Range* columns;
  // If `shared` is not empty, the strip is pooled from the maxima of those columns over the rows
  // `y`. With `restart` the maxima start afresh; otherwise the strip extends the maxima that the
  // previous strip left.
  Range shared;
  bool restart;
  // With channels first, a box's bins are written out together, transposed. Until the box's `last`
  // strip is done, the bins wait in a staging buffer, at the place `slot`.
  bool last;
  int32_t slot;
  int32_t box_in_job;
};

struct StripList {
  const Strip* strips;
  int64_t count;
  int32_t slots;
  // A band is `band_height` rows of the map. A tall strip reads a band's maxima in place of its
  // rows. A ring buffer holds the maxima of `bands` bands.
  int32_t band_height, bands;
};

ROIPOOL_KERNEL(pool, void(const PoolProblem&, const Job&, const StripList&, Workspace&))
ROIPOOL_KERNEL(pool_adjoint, void(const PoolAdjointProblem&, const PoolAdjointJob&, Workspace&))

}  // namespace roipool::cpu
