#include "cuda/operators.h"

namespace roipool::cuda {
namespace {

// One block for each image. It takes candidates a round at a time, tests them against the kept
// boxes and against each other in parallel, and settles the round with bit masks. The result is
// the only global memory that it writes.
template <class Real>
struct Suppress {
  static constexpr int kThreads = 1024;
  static constexpr int kRound = 64;
  static constexpr int kSlices = kThreads / kRound;
  static constexpr int kRivalsPerSlice = kRound / kSlices;
  static constexpr int kTile = 512;

  struct Shared {
    Candidate<Real> round[kRound], tile[kTile];
    // For each candidate and slice: whether a kept box beats it, and which earlier candidates do.
    bool beaten[kSlices][kRound];
    std::uint8_t rivals[kSlices][kRound];
    bool alive[kRound];
    uint64_t all_rivals[kRound];
    int64_t kept;
  };

  SuppressProblem problem;

  ROIPOOL_DEVICE bool beats(const Candidate<Real>& winner, const Candidate<Real>& loser) const {
    const auto rule = overlap_rule<Real>(problem.threshold, problem.inclusive);
    const Real shared = rule.intersection(winner.box, loser.box);
    return shared > 0 && winner.group == loser.group &&
           rule.exceeded(winner.box, loser.box, shared);
  }

  ROIPOOL_DEVICE void run(const Block& block, Shared& shared) const {
    int32_t* const result = problem.kept + block.index * problem.size;
    int64_t kept = 0;
    for (int64_t first = 0; first < problem.candidates && kept < problem.size; first += kRound) {
      load_round(block, shared, first);
      for (int64_t start = 0; start < kept; start += kTile) {
        test_against_kept(block, shared, result + start,
                          static_cast<int>(lesser<int64_t>(kTile, kept - start)));
      }
      settle_round(block, shared, result, kept);
      kept = shared.kept;
    }
    block.each([&](int thread) {
      for (int64_t i = kept + thread; i < problem.size; i += kThreads) result[i] = -1;
    });
  }

  ROIPOOL_DEVICE void load_round(const Block& block, Shared& shared, int64_t first) const {
    block.each([&](int thread) {
      if (thread >= kRound) return;
      const int64_t place = first + thread;
      const int32_t index =
          place < problem.candidates ? problem.order[block.index * problem.candidates + place] : -1;
      shared.round[thread] = candidate_at<Real>(problem, block.index, index);
    });
    block.each([&](int thread) {
      const int own = thread % kRound;
      const int slice = thread / kRound;
      unsigned rivals = 0;
      for (int i = 0; i < kRivalsPerSlice; ++i) {
        const int rival = slice * kRivalsPerSlice + i;
        if (rival < own && beats(shared.round[rival], shared.round[own])) rivals |= 1U << i;
      }
      shared.rivals[slice][own] = static_cast<std::uint8_t>(rivals);
      shared.beaten[slice][own] = shared.round[own].index < 0;
    });
  }

  ROIPOOL_DEVICE void test_against_kept(const Block& block, Shared& shared, const int32_t* indices,
                                        int count) const {
    block.each([&](int thread) {
      if (thread < count)
        shared.tile[thread] = candidate_at<Real>(problem, block.index, indices[thread]);
    });
    block.each([&](int thread) {
      const Candidate<Real> own = shared.round[thread % kRound];
      bool& beaten = shared.beaten[thread / kRound][thread % kRound];
      bool found = beaten;
      for (int i = thread / kRound; i < count && !found; i += kSlices)
        found = beats(shared.tile[i], own);
      beaten = found;
    });
  }

  ROIPOOL_DEVICE void settle_round(const Block& block, Shared& shared, int32_t* result,
                                   int64_t kept_before) const {
    block.each([&](int thread) {
      if (thread >= kRound) return;
      bool beaten = false;
      uint64_t rivals = 0;
      for (int slice = 0; slice < kSlices; ++slice) {
        beaten |= shared.beaten[slice][thread];
        rivals |= uint64_t{shared.rivals[slice][thread]} << (slice * kRivalsPerSlice);
      }
      shared.alive[thread] = !beaten;
      shared.all_rivals[thread] = rivals;
    });
    block.each([&](int thread) {
      if (thread != 0) return;
      int64_t kept = kept_before;
      uint64_t winners = 0;
      for (int i = 0; i < kRound && kept < problem.size; ++i) {
        if (!shared.alive[i] || (shared.all_rivals[i] & winners) != 0) continue;
        winners |= uint64_t{1} << i;
        result[kept++] = shared.round[i].index;
      }
      shared.kept = kept;
    });
  }
};

}  // namespace

void solve(const SuppressProblem& problem, Stream stream) {
  with_real(problem.element, [&](auto type) {
    launch(Suppress<decltype(type)>{problem}, problem.size == 0 ? 0 : problem.batch, stream);
  });
}

}  // namespace roipool::cuda
