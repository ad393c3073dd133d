#pragma once

#include "likelihoods/likelihood.hpp"

namespace countmix {

// Poisson rows with one random intercept. Given its total Y, a cluster is multinomial and free of
// the effect; the total itself is one OLRE row with the log rate log M, M = the sum of e^eta.
class PoissonTotals final : public BlockSum {
 public:
  // `nodes` is for the totals' effect: 0 is exact, 1 is Laplace.
  PoissonTotals(Rows rows, RowModel model, Index nodes, Workers& workers);

 private:
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;
  Sums add_block(Range clusters, const Vector& theta, const Density& poisson, const Density& olre,
                 Depth depth) const;

  const RowModel totals_model_;
  const std::vector<Index> starts_;
  const Blocks blocks_;
};

}  // namespace countmix
