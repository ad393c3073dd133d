// Conway-Maxwell-Poisson counts by rejection, in 4 + p trials each, whatever the parameters.
//
// The distribution is log-concave. So if its mode m has the probability p, then
//
//     P(m + k) <= p min(1, e^(1 - p |k|)),
//
// by Devroye (1987), "A simple generator for discrete log-concave distributions". Every real x that
// rounds to k thus has P(m + k) <= p min(1, e^(w - p |x|)), with w = 1 + p / 2. That envelope is a
// flat top with exponential tails, from which x is proposed.
#pragma once

#include <cstdint>

#include "numeric/linalg.hpp"
#include "parallel/blocks.hpp"

namespace countmix {

// A count for each mean and its nu, which must be finite and not negative.
Vector draw_compois(const double* means, const double* nus, Index count, std::uint64_t seed,
                    Workers& workers);

}  // namespace countmix
