// A stable sort by an unsigned key, several times faster than std::sort at these sizes.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "common/portable.h"

namespace roipool::cpu {

template <class Item, class KeyOf>
void radix_sort(std::vector<Item>& items, std::vector<Item>& spare, const KeyOf& key_of) {
  if (items.size() < 2) return;
  constexpr size_t kDigits = sizeof(key_of(items.front()));
  const auto digit = [&](const Item& item, size_t place) {
    return static_cast<uint64_t>(key_of(item)) >> 8 * place & 0xFF;
  };
  std::array<std::array<size_t, 256>, kDigits> counts{};
  for (const Item& item : items) {
    for (size_t place = 0; place < kDigits; ++place) ++counts[place][digit(item, place)];
  }
  spare.resize(items.size());
  for (size_t place = 0; place < kDigits; ++place) {
    auto& starts = counts[place];
    if (starts[digit(items.front(), place)] == items.size()) continue;
    size_t total = 0;
    for (size_t& start : starts) total += std::exchange(start, total);
    for (const Item& item : items) spare[starts[digit(item, place)]++] = item;
    items.swap(spare);
  }
}

}  // namespace roipool::cpu
