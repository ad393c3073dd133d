// Where a likelihood may have another maximum than the one found, and where to climb from for it.
#pragma once

#include "search/solution.hpp"

namespace countmix {

// On more rows than this, a likelihood is taken to have one maximum.
inline constexpr double kMostRowsExplored = 5000;

// Whether rows may be about as likely with huge means as with their own, as in a family that levels
// off, or for zeros under zero inflation. Standard errors then say nothing of where else the
// likelihood is high.
bool is_near_level(const Solution& solution);

// Empty where second maxima are not known to occur, or would cost too much to look for.
std::vector<Vector> other_starts(const Solution& solution, Workers& workers);

}  // namespace countmix
