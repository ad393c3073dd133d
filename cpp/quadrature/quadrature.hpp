#pragma once

#include "quadrature/unit_posterior.hpp"

namespace countmix {

// Grouped effects by adaptive quadrature. The rows fall into independent units. A unit has an outer
// effect that all its rows share, and is split into parts with an inner effect each:
//
//     one effect             no outer effect; one part
//     two effects            the first is outer, the second inner; one part
//     two nested groupings   the parts are the inner grouping's clusters
//
// so a row is visited once for each pair of nodes, however many parts there are. The gradient and
// Hessian are posterior moments of the rows' derivatives. Nested intercepts in the count part are
// quicker by nested_effects.hpp, and come here only for a given number of nodes.
class Quadrature final : public BlockSum {
 public:
  static bool allows(const Rows& rows);

  Quadrature(Rows rows, RowModel model, NodeChoice accuracy, Workers& workers);

  double noise(double value) const override;

 private:
  class Pass;
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;

  const NodeChoice accuracy_;
  Effort effort_;  // the strain of all evaluations, and the shortfall of the last
  Modes modes_;
  const Units units_;
};

}  // namespace countmix
