// The SIMD kernels of `mask_iou`.
#pragma once

#include "cpu/runtime/instruction_sets.h"

namespace roipool::cpu {

// Pixels are packed a piece at a time, into a cache line of bits.
constexpr int64_t kPiecePixels = 512;
constexpr int64_t kPieceWords = kPiecePixels / 64;

// A bit for each pixel. Within a piece they are shuffled, alike for all masks.
ROIPOOL_KERNEL_TEMPLATE(Word, void, pack_pixels,
                        (const std::uint8_t* pixels, int64_t count, Word* bits))

// How many bits are set in both, among these words.
ROIPOOL_KERNEL_TEMPLATE(Word, int32_t, count_shared, (const Word* a, const Word* b, Range words))

}  // namespace roipool::cpu
