// Gauss-Hermite rules for expectations under the standard normal.
#pragma once

#include <vector>

#include "numeric/pack.hpp"

namespace countmix {

inline constexpr Index kMaxNodes = 448;

// Arrays are padded to whole packs with nodes of no weight.
struct HermiteRule {
  Index size;
  std::vector<double> nodes;
  // log(weight) + node^2 / 2: the log weight for an integrand that carries its own Gaussian.
  std::vector<double> log_weights;
  // The two highest orthonormal Hermite polynomials that the rule resolves, at the nodes. Their
  // means under an integrand's normalised weights, squared, estimate the rule's relative error.
  std::vector<double> last, next_to_last;
};

// Built on first use, and kept.
const HermiteRule& hermite_rule(Index size);

}  // namespace countmix
