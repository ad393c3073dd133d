#include "postfit/sensitivity.hpp"

namespace countmix {
namespace {

// Calls visit(tile, batch) with the rows' second derivatives at the mode, if `wanted`.
template <class Visit>
void for_tiles_at_mode(const JointMode& mode, bool wanted, Workers& workers, const Visit& visit) {
  for_blocks(workers, row_blocks(mode.at.rows.size()), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      if (wanted) {
        mode.modes.load(tile, batch);
        mode.density->evaluate(batch, tile.size(), Depth::kHessian);
      }
      visit(tile, batch);
    });
  });
}

}  // namespace

std::vector<Matrix> mode_slopes(FittedModel& model, const Vector& direction) {
  const JointMode& mode = model.joint_mode();
  const Modes& modes = mode.modes;
  const Rows& rows = mode.at.rows;
  const Layout layout = model.layout();
  std::vector<Matrix> changes = layout.lambdas(direction, rows);
  const double phi = layout.phi_of(direction);
  const bool moves_zeros = !direction.segment(layout.zero, rows.zero_design.width()).isZero(0);
  std::optional<RandomDesign> moved;  // Z dLambda
  if (!direction.tail(std::ssize(layout.loadings)).isZero(0))
    moved.emplace(rows, model.workers()).set_lambdas(changes);

  Vector slopes(rows.size());  // the change of each row's e, with u held
  const auto fill_slopes = [&](Range tile, const RowBatch& batch) {
    double eta[kTile] = {}, zeta[kTile] = {};
    rows.design.add_product(tile, direction.data(), eta);
    if (moved) moved->add_product(tile, modes.u, eta);
    if (moves_zeros) rows.zero_design.add_product(tile, &direction[layout.zero], zeta);
    for (Index i = 0, row = tile.begin; row < tile.end; ++i, ++row) {
      slopes[row] = -modes.weights[row] * eta[i];
      if (phi != 0) slopes[row] += rows.weight(row) * batch.ep[i] * phi;
      if (moves_zeros) slopes[row] += rows.weight(row) * batch.ez[i] * zeta[i];
    }
  };
  Vector step = Vector::Constant(modes.u.size(), NAN);
  if (mode.found) {
    for_tiles_at_mode(mode, phi != 0 || moves_zeros, model.workers(), fill_slopes);
    Vector right = modes.design.transposed(slopes);
    if (moved) right += moved->transposed(modes.slopes);
    step = modes.precision.solve(right);
  }

  const std::vector<Matrix> lambdas = layout.lambdas(mode.at.theta, rows);
  for (Index g = 0; g < std::ssize(changes); ++g) {
    changes[g] = Matrix(changes[g].lazyProduct(modes.design.by_level(modes.u, g)) +
                        lambdas[g].lazyProduct(modes.design.by_level(step, g)));
  }
  return changes;
}

void add_slopes_through_modes(FittedModel& model, const Vector& r, Vector& by_eta,
                              Vector& by_zeta) {
  const JointMode& mode = model.joint_mode();
  const Modes& modes = mode.modes;
  const Rows& rows = mode.at.rows;
  const Vector adjoint = modes.precision.solve(modes.design.transposed(r));
  for_tiles_at_mode(mode, rows.inflated(), model.workers(), [&](Range tile, const RowBatch& batch) {
    double shift[kTile] = {};
    modes.design.add_product(tile, adjoint, shift);
    for (Index i = 0, row = tile.begin; row < tile.end; ++i, ++row) {
      by_eta[row] -= modes.weights[row] * shift[i];
      if (rows.inflated()) by_zeta[row] += rows.weight(row) * batch.ez[i] * shift[i];
    }
  });
}

}  // namespace countmix
