// Copies between arrays of either layout and blocks: [cell][channel] in the type that is computed
// in, with `width` lanes to a cell.
#pragma once

#include "common/regions.h"
#include "cpu/simd/vector.h"

namespace roipool::cpu::ROIPOOL_ISA {

// Some channels of a run of cells in an array.
template <class T>
struct Slice {
  T* data;
  Strides strides;
  int channels;

  Slice from_cell(int64_t cell) const { return {data + cell * strides.cell, strides, channels}; }
  T* at(int64_t cell, int channel) const {
    return data + cell * strides.cell + channel * strides.channel;
  }
};

template <class T, class Void>
Slice<T> slice_of(Void* array, const Regions& regions, int64_t item, int64_t cells,
                  int64_t first_channel, int channels) {
  return {static_cast<T*>(array) + regions.offset(item, cells, first_channel),
          regions.strides(cells), channels};
}

// Calls body(Count<N>) with the narrowest vectors that hold the channels, or else the widest.
template <class Real, int N = 16 / sizeof(Real), class Body>
ROIPOOL_INLINE void with_covering_vectors(int64_t channels, const Body& body) {
  if constexpr (N < kLanes<Real>) {
    if (channels > N) return with_covering_vectors<Real, 2 * N>(channels, body);
  }
  body(Count<N>{});
}

// Covers [0, count) with body(start) in steps of N <= count. The last step overlaps its neighbour.
template <int N, class Body>
ROIPOOL_INLINE void in_overlapping_steps(int64_t count, const Body& body) {
  for (int64_t start = 0; start < count; start += N) body(lesser(start, count - N));
}

template <class T, class Lane>
ROIPOOL_INLINE void store_run(const Lane* source, int64_t count, T* target, bool bypass_cache) {
  constexpr int N = kLanes<Lane>;
  const auto copy = [&](int64_t begin, int64_t end) {
    if (end - begin < N) {
      for (int64_t i = begin; i < end; ++i) target[i] = convert<T>(source[i]);
      return;
    }
    in_overlapping_steps<N>(end - begin, [&](int64_t i) {
      store(target + begin + i, narrow<T>(load<Lane>(source + begin + i)));
    });
  };
  // Only whole cache lines are streamed: streaming part of a line is far slower than a plain store.
  const auto head =
      static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(target) % 64 / sizeof(T));
  if (!bypass_cache || count < head + kLine<T> || (head != 0 && count < 16 * kLine<T>)) {
    copy(0, count);
    return;
  }
  const int64_t tail = count - (count - head) % kLine<T>;
  copy(0, head);
  for (int64_t i = head; i < tail; i += N) stream(target + i, narrow<T>(load<Lane>(source + i)));
  copy(tail, count);
}

// The opposite of `store_run`.
template <class T, class Lane>
ROIPOOL_INLINE void widen_run(const T* source, int64_t count, Lane* target) {
  constexpr int N = kLanes<Lane>;
  if (count < N) {
    for (int64_t i = 0; i < count; ++i) target[i] = convert<Lane>(source[i]);
    return;
  }
  in_overlapping_steps<N>(count, [&](int64_t i) { store(target + i, load<Lane>(source + i)); });
}

// Lanes past the slice's channels become zero. `width` is whole vectors.
template <class T, class Lane>
void pack(const Slice<const T>& source, int64_t cells, Lane* block, int width) {
  constexpr int N = kLanes<Lane>;
  const int channels = source.channels;
  if (source.strides.cell == 1 && cells >= N) {
    for (int first = 0; first < width; first += N) {
      in_overlapping_steps<N>(cells, [&](int64_t cell) {
        Vector<Lane> rows[N];
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) {
          rows[i] = first + i < channels ? load<Lane>(source.at(cell, first + i)) : Vector<Lane>{};
          // The processor's own prefetcher cannot follow this many short runs at once.
          prefetch<Cache::kSecond>(source.at(cell + 2 * kLine<T>, first + i));
        }
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) store(block + (cell + i) * width + first, rows[i]);
      });
    }
    return;
  }
  const int whole = source.strides.channel == 1 ? channels / N * N : 0;
  for (int64_t cell = 0; cell < cells; ++cell, block += width) {
    for (int c = 0; c < whole; c += N) store(block + c, load<Lane>(source.at(cell, 0) + c));
    for (int c = whole; c < width; c += N) store(block + c, Vector<Lane>{});
    for (int c = whole; c < channels; ++c) block[c] = convert<Lane>(*source.at(cell, c));
  }
}

template <class T, class Lane>
void unpack(const Lane* block, int width, int64_t cells, const Slice<T>& target,
            bool bypass_cache) {
  constexpr int N = kLanes<Lane>;
  const int channels = target.channels;
  if (target.strides.cell == width && (target.strides.channel == 1 || width == 1) &&
      channels == width) {
    store_run(block, cells * width, target.data, bypass_cache);
  } else if (target.strides.channel == 1) {
    for (int64_t cell = 0; cell < cells; ++cell) {
      store_run(block + cell * width, channels, target.at(cell, 0), bypass_cache);
    }
  } else if (cells >= N && width % N == 0) {
    for (int first = 0; first < channels; first += N) {
      in_overlapping_steps<N>(cells, [&](int64_t cell) {
        Vector<Lane> rows[N];
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) rows[i] = load<Lane>(block + (cell + i) * width + first);
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) {
          if (first + i < channels) store(target.at(cell, first + i), narrow<T>(rows[i]));
        }
      });
    }
  } else {
    for (int c = 0; c < channels; ++c) {
      for (int64_t cell = 0; cell < cells; ++cell) {
        *target.at(cell, c) = convert<T>(block[cell * width + c]);
      }
    }
  }
}

}  // namespace roipool::cpu::ROIPOOL_ISA
