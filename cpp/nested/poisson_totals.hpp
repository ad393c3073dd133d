#pragma once

#include "nested/nested_effects.hpp"

namespace countmix {

// Poisson rows with one random intercept. Given its total Y, a cluster is multinomial and free of
// the effect; the total itself is one OLRE row with the log rate log M, M = the sum of e^eta.
//
// The same holds for the innermost of nested intercepts. The totals are then the terms of the
// recursion over the others, and their derivatives are posterior means.
class PoissonTotals final : public BlockSum {
 public:
  // With one intercept, `accuracy.nodes` is for the totals' effect: 0 is exact, 1 is Laplace.
  PoissonTotals(Rows rows, RowModel model, NodeChoice accuracy, Workers& workers);

  double noise(double value) const override;

 private:
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;
  Sums add_block(Range clusters, const Vector& theta, const Density& poisson, const Density& olre,
                 Depth depth);

  std::optional<NestedEffects> outer_effects_;
  RowModel totals_model_{&find_family("olre")};
  Index sd_place_ = layout_.first_loading;  // in theta, of the totals' effect
  std::vector<Index> starts_;
  Blocks blocks_;
};

}  // namespace countmix
