// A rule's posterior weights, with its own estimate of its error.
#pragma once

#include <algorithm>

#include "numeric/elementary.hpp"
#include "numeric/rules.hpp"

namespace countmix {

struct Normalised {
  double log_total, error;
};

// The rule's estimate is about right for the skewed posteriors that need many nodes, and far too
// high for the nearly normal ones that need few.
inline double error_scale(Index nodes) { return nodes <= 12 ? 1e-2 : nodes <= 16 ? 0.1 : 4; }

// Turns log weights into probabilities.
inline Normalised normalise(double* weights, const Rule& rule) {
  const Index count = padded(rule.size);
  const double top = *std::max_element(weights, weights + rule.size);
  Pack total{};
  for (Index k = 0; k < count; k += kLanes) {
    const Pack gap = load(weights + k) - top, weight = select(gap > -60.0, exp(gap), Pack{});
    store(weights + k, weight);
    total += weight;
  }
  const double scale = 1 / sum(total);
  for (Index k = 0; k < count; k += kLanes) store(weights + k, scale * load(weights + k));
  const double a = dot_packs(weights, rule.last.data(), count);
  const double b = dot_packs(weights, rule.next_to_last.data(), count);
  return {top - std::log(scale), error_scale(rule.size) * (a * a + b * b)};
}

}  // namespace countmix
