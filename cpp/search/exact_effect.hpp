#pragma once

#include "conditioning/problem.hpp"
#include "propagation/propagation.hpp"

namespace countmix {

// The effect that is exact in `solved`, counted among those of a model that contains it; -1 if
// there is none. With it, expectation propagation in the larger model agrees with the solution.
inline Index exact_effect_within(const Problem& solved, const Problem& larger) {
  if (solved.rows.groupings.empty()) return -1;
  const Index own = solved.settings.exact_effect;
  const Index place = solved.effect_places()[own < 0 ? sparsest_effect(solved.rows) : own];
  const std::vector<Index> places = larger.effect_places();
  return std::ranges::find(places, place) - places.begin();
}

}  // namespace countmix
