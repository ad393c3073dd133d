// A count model has no finite maximum if some change of coefficients lowers the means of some zeros
// and moves no other row. Those zeros are then fitted perfectly in the limit, and the remaining
// rows determine everything else.
#pragma once

#include "conditioning/basis.hpp"

namespace countmix {

struct SeparatedRows {
  Order others;      // the rows that are not separated
  Vector direction;  // X * direction is negative for separated rows and zero for the others
};

// `positive` is the basis over the rows with positive counts, of a design of full rank over all
// rows.
std::optional<SeparatedRows> find_separation(const Design& design, const Column<double>& y,
                                             const Basis& positive, Workers& workers);

}  // namespace countmix
