// Stands in for cpp/cuda/device.h: runs every thread of every block, one after another, on the CPU.
// This checks indexing, launch shapes and arithmetic. It says nothing about a GPU's concurrency.
#pragma once

#include <memory>

#include "common/element.h"

#define ROIPOOL_DEVICE inline

namespace roipool::cuda {

struct Stream {};

inline void clear(void* data, int64_t bytes, Stream /*stream*/) {
  if (bytes > 0) memset(data, 0, bytes);
}

struct Block {
  int64_t index;
  int threads;

  // In a scrambled order, so that a thread that relies on a lower one having run goes wrong.
  template <class Body>
  void each(const Body& body) const {
    for (int i = 0; i < threads; ++i) body((i * 37 + 11) % threads);
  }
};

template <class Kernel>
void launch(const Kernel& kernel, int64_t blocks, Stream /*stream*/) {
  static_assert(Kernel::kThreads <= 1024 && Kernel::kThreads % 32 == 0);
  static_assert(sizeof(Kernel) <= 4000 && sizeof(typename Kernel::Shared) <= 48 << 10);
  const auto shared = std::make_unique<typename Kernel::Shared>();
  for (int64_t index = blocks - 1; index >= 0; --index) {
    memset(static_cast<void*>(shared.get()), 0x7B, sizeof(*shared));  // nothing carries over
    kernel.run(Block{index, Kernel::kThreads}, *shared);
  }
}

template <class To, class From>
To cast(From value) {
  return convert<To>(value);
}

template <int N, class Real>
void atomic_add(Real* target, const Real* values) {
  // UBSan checks the alignment that a GPU's vector atomics need.
  target = static_cast<Real*>(__builtin_assume_aligned(target, N >= 4 ? 16 : sizeof(Real)));
  for (int i = 0; i < N; ++i) target[i] += values[i];
}

}  // namespace roipool::cuda
