// One row's distribution, at arrays of counts and log rates.
#pragma once

#include "families/family.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

inline constexpr Index kPanelNodes = 12;

// Gauss-Legendre on [0, 1].
struct PanelRule {
  Vector nodes, weights;
};
const PanelRule& panel_rule();

inline Pack square_root(Pack x) {
  for (Index k = 0; k < kLanes; ++k) x[k] = std::sqrt(x[k]);
  return x;
}

// What a log-probability has beyond the density's value.
inline Pack count_only_terms(const Density& density, Pack y) {
  return saturated_poisson(y) + density.count_terms(y).value;
}

// Fills a batch's counts and their logs, and pads it.
void load_counts(const double* y, Index count, RowBatch& batch);

// P(Y <= y) and P(Y > y) for a Poisson mixture whose mixing distribution scales with e^eta.
std::pair<Vector, Vector> tails(const Density& density, const double* y, const double* eta,
                                Index count, Workers& workers);

}  // namespace countmix
