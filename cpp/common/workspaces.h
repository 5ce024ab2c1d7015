// The sizes that workspaces are made of. Kernels carve by them, and Python reads them from the
// compiled module. Saved functions hold the sizes of their day, so no least size may rise.
#pragma once

namespace roipool {

// One-to-one matching: for each row and each truth.
constexpr int kAssignmentItemBytes = 32;

// Suppression on a GPU: the 32-bit words in which blocks draw tickets and publish their progress.
constexpr int kChainWords = 4;

// Ranking on a GPU. So many places at the end of its order are only room to work in.
constexpr int kRankSlack = 2048;
// It has a header, and then a table of counts for each pass.
constexpr int kRankHeaderBytes = 8;
constexpr int kRankPassBytes = 4 * 2048 + 64;
constexpr int kMostRankPassesOfFloat32 = 5;
constexpr int kMostRankPassesOfFloat64 = 8;

// A backward pass on a GPU: cuda/runtime/tile_plan.cuh draws its workspace.
constexpr int kEntryPlanBytes = 64;  // with what aligning the other arrays can cost
constexpr int kPartBytes = 16;
constexpr int kTileWorkBytes = 8;
constexpr int kLeastTileHeight = 4;
constexpr int kLeastTileWidth = 8;
// About twice the processors of a large card. It is fixed, so that every card adds in one order.
constexpr int kMostParts = 256;

// The boxes' gradient on a GPU: a block takes this many bins along each axis, and channels.
constexpr int kPatchBins = 16;
constexpr int kPatchChannels = 128;

}  // namespace roipool
