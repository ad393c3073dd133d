#pragma once

#include "likelihoods/modes.hpp"

namespace countmix {

// Any structure of grouped effects, by the Laplace approximation at their joint mode:
//
//     l = sum of the rows' terms - u'u / 2 - log det H / 2
//
// The gradient is analytic. With h_i the row's leverage z_i' H^-1 z_i, the log-determinant has the
// slope t_i = h_i eee_i / 2 in eta_i. It also moves with the mode, and one more solve,
// c = H^-1 Z't, accounts for that in every parameter at once.
class Laplace final : public BlockSum {
 public:
  Laplace(Rows rows, RowModel model, Workers& workers);

  bool exact_hessian() const override { return false; }
  void add_hessian(const Vector& theta, Sums& sums) override;
  double noise(double value) const override {
    return 10 * BlockSum::noise(value) + modes_.rounding();
  }

 private:
  Sums add_up(const Vector& theta, const Density& density, Depth depth) override;
  const Vector& floor_weights();
  Sums direct_terms(Range clusters, const Density& density);
  void store_slopes(Range tile, const RowBatch& batch, const double* leverage);
  // slopes(slot, out) gives the slopes in that slot's entries of Z Lambda, for the tile's rows.
  template <class Slopes>
  void add_loading_slopes(Range tile, Vector& gradient, const Slopes& slopes) const;
  Vector gradient(const Vector& adjoint) const;

  Modes modes_;
  // By row: t; the slopes in phi and zeta with the mode held; and ep and ez.
  Vector by_eta_, by_phi_, by_zeta_, ep_, ez_;
  Vector floored_weights_, floor_slopes_;
};

}  // namespace countmix
