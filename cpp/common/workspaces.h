// The sizes that workspaces are made of. Kernels lay out their workspaces by these sizes, and
// Python reads the sizes from the compiled module. A saved function holds the workspace sizes of
// the release that saved it, so the least size that a kernel accepts must never rise.
#pragma once

namespace roipool {

// One-to-one matching: the bytes for each row, and for each truth.
constexpr int kAssignmentItemBytes = 32;

// Suppression on a GPU: the 32-bit words in which blocks draw tickets and publish their progress.
constexpr int kChainWords = 4;

// Ranking on a GPU. This many places at the end of `order` are only room to work in.
constexpr int kRankSlack = 2048;
// Ranking's workspace has a header, and then a table of counts for each pass.
constexpr int kRankHeaderBytes = 8;
constexpr int kRankPassBytes = 4 * 2048 + 64;
constexpr int kMostRankPassesOfFloat32 = 5;
constexpr int kMostRankPassesOfFloat64 = 8;

// A backward pass on a GPU: cuda/runtime/tile_plan.cuh has a diagram of the workspace.
constexpr int kEntryPlanBytes = 64;  // includes padding to align the other arrays
constexpr int kPartBytes = 16;
constexpr int kTileWorkBytes = 8;
constexpr int kLeastTileHeight = 4;
constexpr int kLeastTileWidth = 8;
// This is about twice the processors of a large card. The number is fixed, so that every card adds
// in the same order.
constexpr int kMostParts = 256;

// The boxes' gradient on a GPU: a block takes `kPatchBins` bins along each axis, and
// `kPatchChannels` channels.
constexpr int kPatchBins = 16;
constexpr int kPatchChannels = 128;

}  // namespace roipool
