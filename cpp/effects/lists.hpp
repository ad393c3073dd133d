#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "numeric/pack.hpp"

namespace countmix {

// A list of numbers for each key, laid end to end.
struct Lists {
  std::vector<Index> starts;
  std::vector<int> items;

  Lists() = default;

  // Lists 0, ..., count - 1 under their keys, in ascending order, by a counting sort.
  template <class Key>
  Lists(Index keys, Index count, const Key& key) : starts(keys + 2, 0), items(count) {
    for (Index k = 0; k < count; ++k) ++starts[key(k) + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (Index k = 0; k < count; ++k) items[starts[key(k) + 1]++] = static_cast<int>(k);
    starts.pop_back();
  }

  std::span<const int> of(Index key) const {
    return {items.data() + starts[key], items.data() + starts[key + 1]};
  }
};

}  // namespace countmix
