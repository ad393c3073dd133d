#include "data/rows.hpp"

#include <algorithm>

namespace countmix {
namespace {

bool runs_are_whole(const Grouping& grouping, Index rows) {
  const std::vector<Index> starts = run_starts(grouping, rows);
  std::vector<char> seen(grouping.levels, false);
  return std::none_of(starts.begin(), starts.end() - 1, [&](Index start) {
    return std::exchange(seen[grouping.codes[start]], true);
  });
}

}  // namespace

const Predictor* Rows::find(Role role) const {
  const auto found = std::ranges::find(predictors, role, &Predictor::role);
  return found == predictors.end() ? nullptr : &*found;
}

Rows Rows::empty(Index size) {
  Rows rows;
  rows.predictors.push_back({kCount, {}, {}});
  rows.predictors[0].design.rows = size;
  return rows;
}

Rows Rows::take(const Order& order, Workers& workers) const {
  Rows taken{{}, {}, weights.take(order, workers), groupings, clusters.take(order, workers)};
  for (const auto& [role, design, offset] : predictors)
    taken.predictors.push_back({role, design.take(order, workers), offset.take(order, workers)});
  taken.counts = Counts(counts.y.take(order, workers), taken.weights, taken.size(), workers);
  for (Grouping& grouping : taken.groupings) grouping = grouping.take(order, workers);
  return taken;
}

Index Rows::first_effect(Index grouping) const {
  Index effects = 0;
  for (Index g = 0; g < grouping; ++g) effects += groupings[g].width();
  return effects;
}

Index Rows::leading() const {
  const auto effects = [](const Grouping& grouping) { return grouping.levels * grouping.width(); };
  return std::ranges::max_element(groupings, {}, effects) - groupings.begin();
}

Index Rows::outermost() const {
  if (groupings.empty()) return -1;
  const auto coarsest = std::ranges::min_element(groupings, {}, &Grouping::levels);
  for (const Grouping& grouping : groupings) {
    if (&grouping != &*coarsest && !is_nested(grouping, *coarsest, size())) return -1;
  }
  return coarsest - groupings.begin();
}

Order Rows::cluster_order() const {
  if (groupings.empty()) return {};
  const Index inner = leading(), outer = outermost();
  const bool two_keys = outer >= 0 && outer != inner;
  if (runs_are_whole(groupings[inner], size()) &&
      (!two_keys || runs_are_whole(groupings[outer], size()))) {
    return {};
  }
  const Order order = sorted_by(groupings[inner], size());
  return two_keys ? sorted_by(groupings[outer], size(), order) : order;
}

Rows Rows::in_cluster_order(Workers& workers) const {
  const Order order = cluster_order();
  return order.empty() ? *this : take(order, workers);
}

}  // namespace countmix
