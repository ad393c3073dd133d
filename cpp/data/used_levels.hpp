// The levels of a grouping that some rows still have.
#pragma once

#include <algorithm>

#include "data/grouping.hpp"

namespace countmix {

// Renumbers the levels that have rows, and keeps their order. The cost does not depend on how many
// levels there were.
inline void drop_empty_levels(Grouping& grouping, Index rows) {
  std::vector<Code> used;
  std::unique_copy(grouping.codes.data(), grouping.codes.data() + rows, std::back_inserter(used));
  std::ranges::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  Column<Code> codes = Column<Code>::allocate(rows);
  for (Index i = 0; i < rows; ++i) {
    const auto place = std::ranges::lower_bound(used, grouping.codes[i]);
    codes.writable()[i] = static_cast<Code>(place - used.begin());
  }
  grouping.codes = codes;
  grouping.levels = std::ssize(used);
}

}  // namespace countmix
