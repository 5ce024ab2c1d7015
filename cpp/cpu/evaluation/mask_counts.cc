// Counts the pixels that masks share. Each mask is read once, and packed to bits. An object covers
// only some rows of its image, so a pair is counted only over the words where both have pixels.
#include "cpu/solve.h"

#include <vector>

#include "common/evaluation/mask_counts.h"
#include "cpu/evaluation/mask_counts.h"
#include "cpu/runtime/workspaces.h"

namespace roipool::cpu {
namespace {

struct Packed {
  const uint64_t* bits;
  Range words;  // the words outside this range are 0
  int32_t area;
};

int32_t shared_pixels(const Packed& a, const Packed& b) {
  const Range both{greater(a.words.begin, b.words.begin), lesser(a.words.end, b.words.end)};
  return count_shared_kernel<uint64_t>()(a.bits, b.bits, both);
}

// Packs all of an operand's masks into the scratch, and writes their areas.
std::vector<Packed> pack(const MaskCountsProblem& problem, const Masks& masks, const Team& team,
                         Scratch& scratch) {
  const int64_t length = ceil_div(problem.pixels, kPiecePixels) * kPieceWords;
  const int64_t count = masks.sharing.entries() * masks.count;
  auto* const all_bits = scratch.reserve<uint64_t>(count * length);
  std::vector<Packed> packed(count);
  team.run(count, [&](int64_t mask, int /*thread*/) {
    uint64_t* const bits = all_bits + mask * length;
    pack_pixels_kernel<uint64_t>()(masks.bytes + mask * problem.pixels, problem.pixels, bits);
    Range words{0, static_cast<int32_t>(length)};
    while (!words.empty() && bits[words.begin] == 0) ++words.begin;
    while (!words.empty() && bits[words.end - 1] == 0) --words.end;
    packed[mask] = {bits, words, count_shared_kernel<uint64_t>()(bits, bits, words)};
  });
  for (int64_t entry = 0; entry < problem.batch; ++entry) {
    const int64_t first = masks.sharing.entry_for(entry) * masks.count;
    for (int64_t i = 0; i < masks.count; ++i)
      masks.areas[entry * masks.count + i] = packed[first + i].area;
  }
  return packed;
}

}  // namespace

template <>
void solve(const MaskCountsProblem& problem) {
  const int64_t rows = problem.batch * problem.a.count;
  const int64_t columns = problem.b.count;
  const auto masks = static_cast<double>(rows + problem.batch * columns);
  const auto pairs = static_cast<double>(rows * columns);
  const Team team((masks / 10 + pairs / 200) * static_cast<double>(problem.pixels));
  const Workspaces spaces(team);
  const std::vector<Packed> a = pack(problem, problem.a, team, spaces[0].tile);
  const std::vector<Packed> b = pack(problem, problem.b, team, spaces[0].values);
  team.run(rows, [&](int64_t row, int /*thread*/) {
    const int64_t entry = row / problem.a.count;
    const Packed& own =
        a[problem.a.sharing.entry_for(entry) * problem.a.count + row % problem.a.count];
    const int64_t first = problem.b.sharing.entry_for(entry) * columns;
    for (int64_t column = 0; column < columns; ++column) {
      problem.shared[row * columns + column] = shared_pixels(own, b[first + column]);
    }
  });
}

}  // namespace roipool::cpu
