#include "likelihoods/laplace.hpp"

#include "families/poles.hpp"

namespace countmix {

Laplace::Laplace(Rows rows, RowModel model, Workers& workers)
    : BlockSum(std::move(rows), model, workers), modes_(rows_, model, workers) {
  for (const ParameterBlock& block : layout_.blocks) {
    direct_[block.role].resize(rows_.size());
    if (modes_.design.has_effects(block.role)) continue;
    for (const Role a : modes_.design.roles) crosses_[block.role][a].resize(rows_.size());
  }
}

Sums Laplace::add_up(const Vector& theta, const Density& density, Depth) {
  if (!modes_.search(theta, density, Modes::Accuracy::kExact)) return {NAN, {}, {}};
  if (model_.floored && !modes_.precision.factor(floor_weights())) return {NAN, {}, {}};
  modes_.precision.invert();
  Sums sums = sum_blocks(workers_, modes_.design.blocks,
                         [&](Range clusters) { return direct_terms(clusters, density); });
  if (std::isnan(sums.value)) return sums;
  const Vector pull = modes_.design.transposed(direct_);
  // Adding the search's last step corrects the value and gradient for it, to first order.
  sums.value +=
      modes_.height - 0.5 * modes_.precision.log_determinant() + pull.dot(modes_.remainder);
  // The modes still move by the true curvature.
  if (model_.floored && !modes_.refactor()) return {NAN, {}, {}};
  sums.gradient += gradient(modes_.precision.solve(pull) + modes_.remainder);
  return sums;
}

// The link between two roles could also make a pole, so it is left out whole.
const RowCurvatures& Laplace::floor_weights() {
  for (const Role a : modes_.design.roles) {
    for (const Role b : modes_.design.roles) {
      floored_weights_.of(a, b).setZero(rows_.size());
      floor_slopes_.of(a, b).setZero(rows_.size());
    }
  }
  for (const Role a : modes_.design.roles) {
    for (Index i = 0; i < rows_.size(); ++i) {
      const FlooredCurvature floored(modes_.weights.of(a, a)[i] / rows_.weight(i));
      floored_weights_.of(a, a)[i] = rows_.weight(i) * floored.value;
      floor_slopes_.of(a, a)[i] = floored.slope;
    }
  }
  return floored_weights_;
}

// All that needs H^-1: each row's slopes with the mode held, and the loadings' slopes through H.
// The value is that of the terms which stay out of the search for modes, or NaN near a pole.
Sums Laplace::direct_terms(Range clusters, const Density& density) {
  const RandomDesign& design = modes_.design;
  const RowCurvatures& weights = model_.floored ? floored_weights_ : modes_.weights;
  const Range block = design.rows_of(clusters);
  Products products;
  for (const Role b : design.roles) products[b] = modes_.precision.products(clusters, b);
  RowBatch batch(kTile);
  Sums sums{0, Vector::Zero(layout_.size), {}};
  for_tiles(block, [&](Range tile) {
    const Index first = tile.begin, count = tile.size();
    modes_.load(tile, batch);
    density.evaluate(batch, count, Depth::kLaplace);
    Leverages leverages = {};
    if (!find_leverages(tile, products, first - block.begin, leverages)) sums.value = NAN;
    store_slopes(tile, batch, leverages);
    add_loading_slopes(tile, sums.gradient, [&](Index s, double* out) {
      std::fill_n(out, count, 0.0);
      for (const Role b : design.roles) {
        const double* weight = &weights.of(design.slots[s].role, b)[first];
        const double* product = &products[b](first - block.begin, s);
        for (Index i = 0; i < count; ++i) out[i] -= weight[i] * product[i];
      }
    });
    if (!model_.joint()) return;
    weigh(rows_, tile, batch.after);
    sums.value += sum(batch.after, count);
  });
  return sums;
}

// `place` is the tile's first row among the products. False if a row is near a pole.
bool Laplace::find_leverages(Range tile, const Products& products, Index place,
                             Leverages& leverages) const {
  const RandomDesign& design = modes_.design;
  const Index first = tile.begin, count = tile.size();
  double priors[kRolesWithEffects][kTile] = {};
  for (Index s = 0; s < design.width(); ++s) {
    const RandomDesign::Slot slot = design.slots[s];
    double* prior = priors[slot.role];
    for (Index i = 0; i < count; ++i) prior[i] += slot.loaded(first + i) * slot.loaded(first + i);
    for (const Role b : design.roles) {
      double* leverage = leverages[slot.role][b];
      const double* product = &products[b](place, s);
      for (Index i = 0; i < count; ++i) leverage[i] += slot.loaded(first + i) * product[i];
    }
  }
  Index near_pole = 0;
  for (const Role a : design.roles) {
    for (Index i = 0; i < count; ++i)
      near_pole += leverages[a][a][i] > kMostWidening * priors[a][i];
    for (const Role b : design.roles) {
      for (Index i = 0; model_.floored && i < count; ++i)
        leverages[a][b][i] *= floor_slopes_.of(a, b)[first + i];
    }
  }
  return near_pole == 0;
}

void Laplace::store_slopes(Range tile, const RowBatch& batch, const Leverages& leverages) {
  const std::vector<Role>& roles = modes_.design.roles;
  const Index count = tile.size();
  for (const ParameterBlock& block : layout_.blocks) {
    const Role role = block.role;
    double* out = &direct_[role][tile.begin];
    if (modes_.design.has_effects(role)) {
      std::fill_n(out, count, 0.0);
    } else {
      std::copy_n(batch.first(role), count, out);
      for (const Role a : roles) {
        std::copy_n(batch.second(role, a), count, &crosses_[role][a][tile.begin]);
        weigh(rows_, tile, &crosses_[role][a][tile.begin]);
      }
    }
    for (const Role a : roles) {
      for (const Role b : roles) {
        const double* third = batch.third(a, b, role);
        for (Index i = 0; i < count; ++i) out[i] += 0.5 * leverages[a][b][i] * third[i];
      }
    }
    const double* after = batch.after_slope(role);
    for (Index i = 0; model_.joint() && i < count; ++i) out[i] += after[i];
    weigh(rows_, tile, out);
  }
}

template <class Slopes>
void Laplace::add_loading_slopes(Range tile, Vector& gradient, const Slopes& slopes) const {
  for (Index k = 0; k < std::ssize(layout_.loadings); ++k) {
    const Loading& loading = layout_.loadings[k];
    const Index s = modes_.design.first_slots[loading.grouping] + loading.column;
    const Effect& effect = rows_.groupings[loading.grouping].effects[loading.row];
    double shares[kTile];
    slopes(s, shares);
    gradient[layout_.first_loading + k] +=
        effect.values ? dot(shares, &effect.values[tile.begin], tile.size())
                      : sum(shares, tile.size());
    for (Index i = 0; scores_ && i < tile.size(); ++i)
      scores_->loadings(tile.begin + i, k) += shares[i] * effect.at(tile.begin + i);
  }
}

// A tile's whole slopes in one predictor. `shifts` is Z Lambda times the adjoint, by role.
void Laplace::whole_slopes(Range tile, Role role, const TileByRole& shifts, double* out) const {
  const Index first = tile.begin, count = tile.size();
  const bool has_effects = modes_.design.has_effects(role);
  std::copy_n(&direct_[role][first], count, out);
  for (Index i = 0; has_effects && i < count; ++i) out[i] += modes_.slopes[role][first + i];
  for (const Role a : modes_.design.roles) {
    const double* bend =
        has_effects ? &modes_.weights.of(role, a)[first] : &crosses_[role][a][first];
    const double sign = has_effects ? -1 : 1;
    for (Index i = 0; i < count; ++i) out[i] += sign * bend[i] * shifts[a][i];
  }
}

Vector Laplace::gradient(const Vector& adjoint) const {
  const RandomDesign& design = modes_.design;
  return sum_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    Vector total = Vector::Zero(layout_.size);
    for_tiles(block, [&](Range tile) {
      const Index first = tile.begin, count = tile.size();
      TileByRole shifts, slopes;
      for (const Role a : design.roles) {
        std::fill_n(shifts[a], count, 0.0);
        design.add_product(tile, a, adjoint, shifts[a]);
      }
      for (const ParameterBlock& own : layout_.blocks) {
        whole_slopes(tile, own.role, shifts, slopes[own.role]);
        add_gradient(tile, own, slopes[own.role], total);
      }
      // Besides H, a loading moves its predictor and the equation for the mode.
      add_loading_slopes(tile, total, [&](Index s, double* out) {
        const RandomDesign::Slot slot = design.slots[s];
        const double *whole = slopes[slot.role], *at_mode = &modes_.slopes[slot.role][first];
        for (Index i = 0; i < count; ++i) {
          const Index entry = slot.entry(first + i);
          out[i] = whole[i] * modes_.u[entry] + at_mode[i] * adjoint[entry];
        }
      });
    });
    return total;
  });
}

// Turns the rows' second derivatives into a safely negative diagonal.
void Laplace::keep_scales(RowBatch& batch, Index count) const {
  constexpr double kLogitCurvature = 0.1;  // a row's own is about this, and may have either sign
  for (const ParameterBlock& a : layout_.blocks) {
    for (const ParameterBlock& b : layout_.blocks) {
      if (b.role < a.role) std::fill_n(batch.second(a.role, b.role), count, 0.0);
    }
  }
  for (Index i = 0; i < count; ++i) batch.ee[i] = -std::abs(batch.ee[i]);
  std::fill_n(batch.zz, count, -kLogitCurvature);
  for (Index i = 0; model_.family->has_parameter && i < count; ++i)
    batch.pp[i] = -std::abs(batch.pp[i]) - batch.p[i] * batch.p[i];
}

// Only the scales: the curvature in the coefficients with the effects held, and about one unit of
// information per level for a loading.
void Laplace::add_hessian(const Vector& theta, Sums& sums) {
  const std::unique_ptr<Density> density = model_.at(layout_.phi_of(theta));
  const auto add_block = [&](Range block) {
    Sums part = zero_sums(Depth::kHessian);
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      modes_.load(tile, batch);
      density->evaluate(batch, tile.size(), Depth::kHessian);
      keep_scales(batch, tile.size());
      add_derivatives(tile, batch, part);
    });
    return part;
  };
  sums.hessian = sum_blocks(workers_, row_blocks(rows_.size(), block_rows()), add_block).hessian;
  for (Index k = 0; k < std::ssize(layout_.loadings); ++k) {
    const auto levels = static_cast<double>(rows_.groupings[layout_.loadings[k].grouping].levels);
    sums.hessian.on_diagonal(layout_.first_loading + k) = -4 * levels;
  }
}

}  // namespace countmix
