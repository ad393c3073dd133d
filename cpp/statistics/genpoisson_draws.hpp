// Generalized Poisson counts by rejection, in under four trials each, whatever the parameters.
//
// With t = m / (1 + phi m), l = phi t and mu = t + l y, the probability of y is
// t / mu * Poisson(y; mu). For y > 0, Stirling's bound and log r <= 2 (sqrt(r) - 1) put that below
//
//     t / mu * exp(-w^2) / sqrt(2 pi y),    w = sqrt(y) - sqrt(mu).
//
// So propose w from N(0, 1/2), solve for a real y, and round it up. At a whole y the bound is at
// most M = 2 sqrt(2) / (1 + sqrt(1 - l)) times the proposal's density. That M also covers the reals
// which round up to y is checked on a grid, in tests/results/test_simulation.py.
#pragma once

#include <cstdint>

#include "parallel/blocks.hpp"

namespace countmix {

// A count for each mean and its phi, which must be finite and not negative.
Vector draw_genpoisson(const double* means, const double* phis, Index count, std::uint64_t seed,
                       Workers& workers);

}  // namespace countmix
