#pragma once

#include "laplace/normal_approximation.hpp"

namespace countmix {

// Any structure of grouped effects, by the Laplace approximation at their joint mode:
//
//     l = sum of the rows' terms - u'Q u / 2 - (log det H - log det Q) / 2
//
// The gradient is analytic. With h_i the row's leverage z_i' H^-1 z_i, the log-determinant has the
// slope t_i = h_i eee_i / 2 in eta_i, and likewise in each other predictor. It also moves with the
// mode, and one more solve, c = H^-1 Z't, accounts for that in every parameter at once. With
// effects in two predictors, h_i is a 2 by 2 matrix, and t_i sums over its entries.
class Laplace final : public NormalApproximation {
 public:
  Laplace(Rows rows, RowModel model, Workers& workers);

  double noise(double value) const override {
    return 10 * BlockSum::noise(value) + modes_.rounding();
  }

 private:
  using Products = std::array<Matrix, kRolesWithEffects>;
  using Leverages = double[kRolesWithEffects][kRolesWithEffects][kTile];
  using TileByRole = double[kRoles][kTile];

  Sums approximate(const Vector& theta, const Density& density) override;
  std::optional<CurvedSlopes> curved_slopes(const Density& density) override;
  const RowCurvatures& floor_weights();
  Sums direct_terms(Range clusters, const Density& density);
  bool find_leverages(Range tile, const Products& products, Index place,
                      Leverages& leverages) const;
  void store_slopes(Range tile, const RowBatch& batch, const Leverages& leverages);
  void whole_slopes(Range tile, Role role, const TileByRole& shifts, double* out) const;
  Vector gradient() const;

  Vector adjoint_;  // c
  // By predictor and row: t, and for a predictor without effects its own slope too.
  ByRole<Vector> direct_;
  // For each predictor without effects, its second derivatives with those that have some.
  ByRole<RowSlopes> crosses_;
  RowCurvatures floored_weights_, floor_slopes_;
};

}  // namespace countmix
