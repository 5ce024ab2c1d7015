// A stable sort by an unsigned key, several times faster than std::sort at these sizes.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "common/portable.h"

namespace roipool::cpu {

template <class Item, class KeyOf>
void radix_sort(std::vector<Item>& items, std::vector<Item>& spare, const KeyOf& key_of) {
  uint64_t varying_bits = 0;
  for (const Item& item : items) varying_bits |= key_of(item) ^ key_of(items.front());
  spare.resize(items.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying_bits >> shift & 0xFF) == 0) continue;
    const auto digit = [&](const Item& item) { return uint64_t{key_of(item)} >> shift & 0xFF; };
    std::array<size_t, 256> starts{};
    for (const Item& item : items) ++starts[digit(item)];
    size_t total = 0;
    for (size_t& start : starts) total += std::exchange(start, total);
    for (const Item& item : items) spare[starts[digit(item)]++] = item;
    items.swap(spare);
  }
}

}  // namespace roipool::cpu
