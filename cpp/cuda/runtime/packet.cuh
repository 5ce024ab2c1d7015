// A packet is a few adjacent channels that a thread loads or stores in one access.
#pragma once

#include "cuda/runtime/device.cuh"

namespace roipool::cuda {

// The number of channels in the widest packet.
template <class T>
constexpr int kWide = 16 / sizeof(T);

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packet {
  T lanes[N];

  // A packet is moved as words, or the compiler would split a packet of 16-bit floats into 16-bit
  // registers.
  using Words = std::conditional_t<
      N * sizeof(T) == 16, uint4,
      std::conditional_t<
          N * sizeof(T) == 8, uint2,
          std::conditional_t<N * sizeof(T) == 4, uint32_t,
                             std::conditional_t<N * sizeof(T) == 2, uint16_t, std::uint8_t>>>>;

  __device__ __forceinline__ static Words load(const T* address) {
    return __ldg(reinterpret_cast<const Words*>(address));
  }

  __device__ __forceinline__ static Packet<RealOf<T>, N> widen(Words words) {
    if constexpr (std::is_same_v<T, BFloat16> && N > 1) {
      const auto pairs = bit_cast<Packet<uint32_t, N / 2>>(words);
      Packet<float, N> wide;
      for (int i = 0; i < N / 2; ++i) {
        wide.lanes[2 * i] = __uint_as_float(pairs.lanes[i] << 16);
        wide.lanes[2 * i + 1] = __uint_as_float(pairs.lanes[i] & 0xFFFF0000U);
      }
      return wide;
    } else {
      return bit_cast<Packet>(words).template as<RealOf<T>>();
    }
  }

  // A streaming store: results are not read again, and should not push inputs out of the cache.
  __device__ __forceinline__ void store(T* address) const {
    if constexpr (N * sizeof(T) > 16) {
      const auto halves = bit_cast<Packet<Packet<T, N / 2>, 2>>(*this);
      halves.lanes[0].store(address);
      halves.lanes[1].store(address + N / 2);
    } else {
      __stcs(reinterpret_cast<Words*>(address), bit_cast<Words>(*this));
    }
  }

  __device__ __forceinline__ static Packet of(T value) {
    Packet packet;
    for (int i = 0; i < N; ++i) packet.lanes[i] = value;
    return packet;
  }

  template <class To>
  __device__ __forceinline__ Packet<To, N> as() const {
    Packet<To, N> packet;
    for (int i = 0; i < N; ++i) packet.lanes[i] = cast<To>(lanes[i]);
    return packet;
  }

  __device__ __forceinline__ void add(T weight, const Packet& values) {
    for (int i = 0; i < N; ++i) lanes[i] = fma(weight, values.lanes[i], lanes[i]);
  }
};

// The address `count` cells or bins further on, where each has `bytes` bytes. With 32-bit factors
// this is one multiply-add.
template <class T>
__device__ __forceinline__ T* advance(T* address, uint32_t count, uint32_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(address) + uint64_t{count} * bytes);
}

}  // namespace roipool::cuda
