#pragma once

#include "conditioning/problem.hpp"

namespace countmix {

// Where the search for a maximum begins: the fit to a sample if the rows are many; otherwise a
// Poisson regression, with its excess variance shared among the parts that can explain it.
Vector starting_values(const Problem& problem, Workers& workers);

// Tolerances for `rough_maximum`. The second saves steps where each fine one costs many rough ones.
inline constexpr double kForAStart = 1e-2, kBeforeFineQuadrature = 1e-4;

// A quick ascent that ends near a maximum, with few quadrature nodes.
Maximum rough_maximum(Problem problem, const Vector& start, Workers& workers,
                      double tolerance = kForAStart);

// On the log scale: the variances of the family's own spread and of each grouping's effects, and a
// change to every rate.
struct Spread {
  double rows, clusters, shift;
};

// The Poisson regression, with this spread or its own excess variance.
Vector from_poisson(const Problem& problem, Workers& workers, std::optional<Spread> given = {});

}  // namespace countmix
