// The CPU kernels, one for each kind of problem.
#pragma once

#include "common/align.h"
#include "common/multi_proposal.h"
#include "common/nms.h"
#include "common/pool.h"
#include "common/score_pool.h"

namespace roipool::cpu {

void solve(const PoolProblem& problem);
void solve(const GatherProblem& problem);
void solve(const ScatterProblem& problem);
void solve(const RankProblem& problem);
void solve(const SuppressProblem& problem);
void solve(const ProposalProblem& problem);
void solve(const AlignProblem& problem);
void solve(const AlignAdjointProblem& problem);
void solve(const ScorePoolProblem& problem);

}  // namespace roipool::cpu
