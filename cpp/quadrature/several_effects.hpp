// One factor with three or four effects, by adaptive quadrature over each cluster.
//
// The gradient and Hessian are posterior moments of the score s. The control variates of
// quadrature/control_variates.hpp are always used, so that few nodes serve a sharp posterior:
//
//     gradient = E(r),    Hessian = E(ds/dtheta) + G P^-1 G' + Var(r),    r = s - G P^-1 t.
#pragma once

#include "likelihoods/modes.hpp"
#include "quadrature/effort.hpp"
#include "quadrature/product_rule.hpp"

namespace countmix {

class SeveralEffects final : public BlockSum {
 public:
  static bool allows(const Rows& rows);

  // A given number of nodes is the least on each axis.
  SeveralEffects(Rows rows, RowModel model, NodeChoice accuracy, Workers& workers);

  double noise(double value) const override;
  ApproximationError error(const Vector& theta) override;

 private:
  struct BlockIntegrals;
  class Pass;
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;

  const Index least_nodes_;
  const double error_per_row_;
  Modes modes_;
  const Blocks blocks_;
  double shortfall_ = 0;  // the error left where even the largest rule missed the tolerance
};

}  // namespace countmix
