// Quadrature rules for expectations under the standard normal.
#pragma once

#include <cmath>
#include <vector>

#include "numeric/pack.hpp"

namespace countmix {

// Arrays are padded to whole packs with nodes of no weight.
struct Rule {
  Index size;
  std::vector<double> nodes;
  // log(weight) + node^2 / 2: the log weight for an integrand that carries its own Gaussian.
  std::vector<double> log_weights;
  // The two fastest oscillations that the rule resolves, at the nodes. Their means under an
  // integrand's normalised weights, squared, estimate the rule's relative error.
  std::vector<double> last, next_to_last;

  // For a plain expectation under the standard normal.
  double weight(Index k) const { return std::exp(log_weights[k] - nodes[k] * nodes[k] / 2); }
};

inline constexpr Index kMaxNodes = 448;

// Gauss-Hermite, for integrands near the normal. Built on first use, and kept.
const Rule& hermite_rule(Index size);

// The trapezoid rule in t for x = 4 sinh(t / 4), out to at least `reach` on each side. Its spacing
// falls as 1 / size, not as its root, so it is the better one for cliffs, long tails and second
// modes. Each rung has about sqrt(2) times the nodes of the last, from 40.
inline constexpr Index kStretchedRungs = 12;
const Rule& stretched_rule(Index rung, double reach);

}  // namespace countmix
