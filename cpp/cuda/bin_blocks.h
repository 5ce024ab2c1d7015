// How the bins and channels of boxes are dealt to blocks and threads.
#pragma once

#include "common/regions.h"
#include "cuda/device.h"

namespace roipool::cuda {

constexpr int kRegionThreads = 128;
// A block takes at most this many bins along each axis, and keeps their geometry in shared memory.
constexpr int kBlockBins = 16;

// Adjacent channels that a thread moves in one access.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packet {
  T lanes[N];

  ROIPOOL_DEVICE static Packet load(const void* array, int64_t offset) {
    return *reinterpret_cast<const Packet*>(static_cast<const T*>(array) + offset);
  }
  ROIPOOL_DEVICE void store(void* array, int64_t offset) const {
    *reinterpret_cast<Packet*>(static_cast<T*>(array) + offset) = *this;
  }
  ROIPOOL_DEVICE static Packet of(T value) {
    Packet packet;
    for (int i = 0; i < N; ++i) packet.lanes[i] = value;
    return packet;
  }
  template <class To>
  ROIPOOL_DEVICE Packet<To, N> as() const {
    Packet<To, N> packet;
    for (int i = 0; i < N; ++i) packet.lanes[i] = cast<To>(lanes[i]);
    return packet;
  }
};

// One packet of one bin. `y` and `x` count from the block's first bin.
struct Item {
  int32_t y, x;
  int64_t channel;
  int64_t offset;  // in the pooled array
};

// The share of one block: some bins and channels of one box.
template <int N>
struct BinBlock {
  int64_t box;
  Range y, x;
  int64_t first_channel;
  int32_t packets;

  // Neighbouring threads get neighbouring addresses of the pooled array, in either layout.
  template <class Body>
  ROIPOOL_DEVICE void for_items(const Regions& regions, int thread, const Body& body) const {
    const auto columns = static_cast<uint32_t>(x.size());
    const uint32_t bins = y.size() * columns;
    const uint32_t fastest = regions.channels_last ? packets : bins;
    for (uint32_t i = thread; i < bins * packets; i += kRegionThreads) {
      const uint32_t bin = regions.channels_last ? i / fastest : i % fastest;
      const uint32_t packet = regions.channels_last ? i % fastest : i / fastest;
      const auto row = static_cast<int32_t>(bin / columns);
      const auto column = static_cast<int32_t>(bin % columns);
      const int64_t channel = first_channel + int64_t{packet} * N;
      const int64_t cell = (y.begin + row) * regions.bins_x + x.begin + column;
      body(Item{row, column, channel,
                regions.offset(box, regions.bins(), channel) +
                    cell * regions.strides(regions.bins()).cell});
    }
  }
};

template <int N>
class BinBlocks {
 public:
  explicit BinBlocks(const Regions& regions)
      : regions_(regions),
        down_(static_cast<int32_t>(ceil_div(regions.bins_y, kBlockBins))),
        across_(static_cast<int32_t>(ceil_div(regions.bins_x, kBlockBins))) {
    // About eight items a thread, but channels-last never less than a warp's width of packets.
    const int64_t bins =
        int64_t{lesser(regions.bins_y, kBlockBins)} * lesser(regions.bins_x, kBlockBins);
    packets_ = static_cast<int32_t>(
        round_up(ceil_div(8 * kRegionThreads, bins), regions.channels_last ? 32 : 1));
    chunks_ = ceil_div(regions.channels / N, packets_);
  }

  int64_t count() const { return regions_.boxes() * down_ * across_ * chunks_; }

  ROIPOOL_DEVICE BinBlock<N> operator[](int64_t index) const {
    const int64_t first_packet = index % chunks_ * packets_;
    const int64_t patch = index / chunks_;
    const auto within = static_cast<int32_t>(patch % (down_ * across_));
    const int32_t top = within / across_ * kBlockBins;
    const int32_t left = within % across_ * kBlockBins;
    return {patch / (down_ * across_),
            {top, lesser(top + kBlockBins, regions_.bins_y)},
            {left, lesser(left + kBlockBins, regions_.bins_x)},
            first_packet * N,
            static_cast<int32_t>(lesser<int64_t>(packets_, regions_.channels / N - first_packet))};
  }

 private:
  Regions regions_;
  int32_t down_, across_, packets_;
  int64_t chunks_;
};

// What the kernels over boxes have in common.
template <class Problem, int N>
struct RegionKernel {
  static constexpr int kThreads = kRegionThreads;
  struct Shared {};

  Problem problem;
  BinBlocks<N> blocks;
};

template <class... Arrays>
bool are_aligned(const Arrays*... arrays) {
  return ((reinterpret_cast<std::uintptr_t>(arrays) % 16 == 0) && ...);
}

// Launches Kernel<T, N>, with packets of 16 bytes where the arrays allow it.
template <template <class, int> class Kernel, class Problem>
void launch_over_bins(const Problem& problem, bool aligned, Stream stream) {
  const Regions& regions = problem.regions;
  with_element(regions.element, [&](auto type) {
    using T = decltype(type);
    constexpr int kWide = 16 / sizeof(T);
    if (aligned && regions.channels_last && regions.channels % kWide == 0) {
      const BinBlocks<kWide> blocks(regions);
      launch(Kernel<T, kWide>{{problem, blocks}}, blocks.count(), stream);
    } else {
      const BinBlocks<1> blocks(regions);
      launch(Kernel<T, 1>{{problem, blocks}}, blocks.count(), stream);
    }
  });
}

}  // namespace roipool::cuda
