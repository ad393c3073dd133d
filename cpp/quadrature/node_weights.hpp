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

// From the posterior probabilities of the rule's nodes.
inline double rule_error(const double* weights, const Rule& rule) {
  const double a = dot_packs(weights, rule.last.data(), padded(rule.size));
  const double b = dot_packs(weights, rule.next_to_last.data(), padded(rule.size));
  return error_scale(rule.size) * (a * a + b * b);
}

// Turns log weights, padded to whole packs, into probabilities. Returns the log of their total.
inline double to_probabilities(double* weights, Index size) {
  const Index count = padded(size);
  const double top = *std::max_element(weights, weights + size);
  Pack total{};
  for (Index k = 0; k < count; k += kLanes) {
    const Pack gap = load(weights + k) - top, weight = select(gap > -60.0, exp(gap), Pack{});
    store(weights + k, weight);
    total += weight;
  }
  const double scale = 1 / sum(total);
  for (Index k = 0; k < count; k += kLanes) store(weights + k, scale * load(weights + k));
  return top - std::log(scale);
}

inline Normalised normalise(double* weights, const Rule& rule) {
  const double log_total = to_probabilities(weights, rule.size);
  return {log_total, rule_error(weights, rule)};
}

}  // namespace countmix
