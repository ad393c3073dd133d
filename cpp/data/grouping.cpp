#include "data/grouping.hpp"

#include <numeric>

namespace countmix {

Grouping Grouping::take(const Order& order, Workers& workers) const {
  Grouping taken{codes.take(order, workers), levels, effects, role};
  for (Effect& effect : taken.effects) effect.values = effect.values.take(order, workers);
  return taken;
}

bool is_nested(const Grouping& inner, const Grouping& outer, Index rows) {
  std::vector<Code> parents(inner.levels, -1);
  for (Index i = 0; i < rows; ++i) {
    const Code earlier = std::exchange(parents[inner.codes[i]], outer.codes[i]);
    if (earlier >= 0 && earlier != outer.codes[i]) return false;
  }
  return true;
}

Order sorted_by(const Grouping& grouping, Index rows, const Order& order) {
  std::vector<Code> next(grouping.levels + 1, 0);
  for (Index i = 0; i < rows; ++i) ++next[grouping.codes[i] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  Order sorted(rows);
  for (Code i = 0; i < rows; ++i) {
    const Code row = order.empty() ? i : order[i];
    sorted[next[grouping.codes[row]]++] = row;
  }
  return sorted;
}

std::vector<Index> run_starts(const Grouping& grouping, Index rows) {
  // Written without a branch: runs are short and their lengths unpredictable.
  std::vector<Index> starts(grouping.levels + 2, 0);
  Index runs = rows > 0;
  for (Index i = 1; i < rows && runs <= grouping.levels; ++i) {
    starts[runs] = i;
    runs += grouping.codes[i] != grouping.codes[i - 1];
  }
  starts[runs] = rows;
  starts.resize(runs + 1);
  return starts;
}

}  // namespace countmix
