// What each instruction set provides. This folder is compiled once for each, in the namespace
// ROIPOOL_ISA. It uses no standard containers or algorithms: their out-of-line copies would be
// shared between instruction sets.
#pragma once

#include "common/align.h"
#include "common/nms.h"
#include "common/pool.h"
#include "cpu/planning/jobs.h"
#include "cpu/runtime/memory.h"

namespace roipool::cpu {

// Whether any of the kept boxes suppresses the candidate.
template <class Real>
using Suppresses = bool(const KeptBlock<Real>* begin, const KeptBlock<Real>* end,
                        const Candidate<Real>&, OverlapRule<Real>);

struct Kernels {
  const char* name;
  int vector_bytes;
  void (*pool)(const PoolProblem&, const Job&, const StripList&, Workspace&);
  void (*scatter)(const ScatterProblem&, const ScatterJob&, Workspace&);
  void (*align)(const AlignProblem&, const Job&, const TapList&, Workspace&);
  // Adds the boxes' cotangents to the sums of the job's window, which `write_sums` then stores.
  void (*spread)(const AlignProblem&, const Job&, const TapList&, void* sums, Workspace&);
  void (*write_sums)(const AlignProblem&, const Job&, const void* sums);
  // totals[j] = the sum of array[first + i] over i < count with i % period == j.
  void (*fold)(Element, const void* array, int64_t first, int64_t count, int64_t period,
               void* totals);
  Suppresses<float>* suppresses_float;
  Suppresses<double>* suppresses_double;
};

#ifdef ROIPOOL_ISA
namespace ROIPOOL_ISA {
void pool(const PoolProblem& problem, const Job& job, const StripList& list, Workspace& space);
void scatter(const ScatterProblem& problem, const ScatterJob& job, Workspace& space);
void align(const AlignProblem& problem, const Job& job, const TapList& list, Workspace& space);
void spread(const AlignProblem& problem, const Job& job, const TapList& list, void* sums,
            Workspace& space);
void write_sums(const AlignProblem& problem, const Job& job, const void* sums);
void fold(Element element, const void* array, int64_t first, int64_t count, int64_t period,
          void* totals);
template <class Real>
bool suppresses(const KeptBlock<Real>* begin, const KeptBlock<Real>* end,
                const Candidate<Real>& candidate, OverlapRule<Real> rule);
}  // namespace ROIPOOL_ISA
#endif

}  // namespace roipool::cpu
