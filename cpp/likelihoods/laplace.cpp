#include "likelihoods/laplace.hpp"

#include "families/poles.hpp"

namespace countmix {

Laplace::Laplace(Rows rows, RowModel model, Workers& workers)
    : BlockSum(std::move(rows), model, workers),
      modes_(rows_, *model.family, workers),
      by_eta_(rows_.size()),
      by_phi_(layout_.phi >= 0 ? rows_.size() : 0),
      by_zeta_(rows_.inflated() ? rows_.size() : 0),
      ep_(by_phi_.size()),
      ez_(by_zeta_.size()) {}

Sums Laplace::add_up(const Vector& theta, const Density& density, Depth) {
  if (!modes_.search(theta, density, Modes::Accuracy::kExact)) return {NAN, {}, {}};
  if (model_.floored && !modes_.precision.factor(floor_weights())) return {NAN, {}, {}};
  modes_.precision.invert();
  Sums sums = sum_blocks(workers_, modes_.design.blocks,
                         [&](Range clusters) { return direct_terms(clusters, density); });
  if (std::isnan(sums.value)) return sums;
  const Vector pull = modes_.design.transposed(by_eta_);
  // Adding the search's last step corrects the value and gradient for it, to first order.
  sums.value +=
      modes_.height - 0.5 * modes_.precision.log_determinant() + pull.dot(modes_.remainder);
  // The modes still move by the true curvature.
  if (model_.floored && !modes_.refactor()) return {NAN, {}, {}};
  sums.gradient += gradient(modes_.precision.solve(pull) + modes_.remainder);
  return sums;
}

const Vector& Laplace::floor_weights() {
  floored_weights_.resize(rows_.size());
  floor_slopes_.resize(rows_.size());
  for (Index i = 0; i < rows_.size(); ++i) {
    const FlooredCurvature floored(modes_.weights[i] / rows_.weight(i));
    floored_weights_[i] = rows_.weight(i) * floored.value;
    floor_slopes_[i] = floored.slope;
  }
  return floored_weights_;
}

// All that needs H^-1: each row's slopes with the mode held, and the loadings' slopes through H.
// The value is that of the terms which stay out of the search for modes, or NaN near a pole.
Sums Laplace::direct_terms(Range clusters, const Density& density) {
  const RandomDesign& design = modes_.design;
  const Range block = design.rows_of(clusters);
  const Matrix products = modes_.precision.products(clusters);
  RowBatch batch(kTile);
  Sums sums{0, Vector::Zero(layout_.size), {}};
  for_tiles(block, [&](Range tile) {
    const Index first = tile.begin, count = tile.size();
    modes_.load(tile, batch);
    density.evaluate(batch, count, Depth::kLaplace);
    double leverage[kTile] = {}, prior[kTile] = {};
    for (Index s = 0; s < design.width(); ++s) {
      const RandomDesign::Slot slot = design.slots[s];
      const double* product = &products(first - block.begin, s);
      for (Index i = 0; i < count; ++i) {
        const double z = slot.loaded(first + i);
        leverage[i] += z * product[i];
        prior[i] += z * z;
      }
    }
    Index near_pole = 0;
    for (Index i = 0; i < count; ++i) near_pole += leverage[i] > kMostWidening * prior[i];
    if (near_pole > 0) sums.value = NAN;
    for (Index i = 0; model_.floored && i < count; ++i) leverage[i] *= floor_slopes_[first + i];
    store_slopes(tile, batch, leverage);
    add_loading_slopes(tile, sums.gradient, [&](Index s, double* out) {
      const double* weights = &(model_.floored ? floored_weights_ : modes_.weights)[first];
      const double* product = &products(first - block.begin, s);
      for (Index i = 0; i < count; ++i) out[i] = -weights[i] * product[i];
    });
    if (!model_.joint()) return;
    weigh(rows_, tile, batch.after);
    sums.value += sum(batch.after, count);
  });
  return sums;
}

void Laplace::store_slopes(Range tile, const RowBatch& batch, const double* leverage) {
  const auto fill = [&](Vector& all, const double* first, const double* third,
                        const double* extra) {
    double* out = &all[tile.begin];
    for (Index i = 0; i < tile.size(); ++i) {
      out[i] = (first ? first[i] : 0) + (third ? 0.5 * leverage[i] * third[i] : 0) +
               (extra && model_.joint() ? extra[i] : 0);
    }
    weigh(rows_, tile, out);
  };
  fill(by_eta_, nullptr, batch.eee, batch.after_e);
  if (layout_.phi >= 0) {
    fill(by_phi_, batch.p, batch.eep, batch.after_p);
    fill(ep_, batch.ep, nullptr, nullptr);
  }
  if (rows_.inflated()) {
    fill(by_zeta_, batch.z, batch.eez, batch.after_z);
    fill(ez_, batch.ez, nullptr, nullptr);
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
      loading_score(tile.begin + i, k) += shares[i] * effect.at(tile.begin + i);
  }
}

Vector Laplace::gradient(const Vector& adjoint) const {
  const RandomDesign& design = modes_.design;
  return sum_blocks(workers_, row_blocks(rows_.size()), [&](Range block) {
    Vector total = Vector::Zero(layout_.size);
    for_tiles(block, [&](Range tile) {
      const Index first = tile.begin, count = tile.size();
      const double *slopes = &modes_.slopes[first], *weights = &modes_.weights[first];
      double shift[kTile] = {}, e[kTile], z[kTile], p[kTile];
      design.add_product(tile, adjoint, shift);
      for (Index i = 0; i < count; ++i)
        e[i] = slopes[i] + by_eta_[first + i] - weights[i] * shift[i];
      if (rows_.inflated()) {
        for (Index i = 0; i < count; ++i) z[i] = by_zeta_[first + i] + ez_[first + i] * shift[i];
      }
      if (layout_.phi >= 0) {
        for (Index i = 0; i < count; ++i) p[i] = by_phi_[first + i] + ep_[first + i] * shift[i];
      }
      add_gradient(tile, e, z, p, total);
      // Besides H, a loading moves eta and the equation for the mode.
      add_loading_slopes(tile, total, [&](Index s, double* out) {
        const RandomDesign::Slot slot = design.slots[s];
        for (Index i = 0; i < count; ++i) {
          const Index entry = slot.entry(first + i);
          out[i] = e[i] * modes_.u[entry] + slopes[i] * adjoint[entry];
        }
      });
    });
    return total;
  });
}

// Only the scales: the curvature in the coefficients with the effects held, and about one unit of
// information per level for a loading.
void Laplace::add_hessian(const Vector& theta, Sums& sums) {
  const std::unique_ptr<Density> density = model_.at(layout_.phi_of(theta));
  sums.hessian = sum_blocks(workers_, row_blocks(rows_.size(), block_rows()), [&](Range block) {
                   Sums part = zero_sums(Depth::kHessian);
                   RowBatch batch(kTile);
                   for_tiles(block, [&](Range tile) {
                     modes_.load(tile, batch);
                     density->evaluate(batch, tile.size(), Depth::kHessian);
                     for (Index i = 0; i < tile.size(); ++i) {
                       batch.ee[i] = -std::abs(batch.ee[i]);
                       batch.ep[i] = batch.ez[i] = batch.pz[i] = 0;
                       batch.pp[i] =
                           layout_.phi >= 0 ? -std::abs(batch.pp[i]) - batch.p[i] * batch.p[i] : 0;
                       batch.zz[i] = -0.1;
                     }
                     add_derivatives(tile, batch, part);
                   });
                   return part;
                 }).hessian;
  for (Index k = 0; k < std::ssize(layout_.loadings); ++k) {
    const auto levels = static_cast<double>(rows_.groupings[layout_.loadings[k].grouping].levels);
    sums.hessian.on_diagonal(layout_.first_loading + k) = -4 * levels;
  }
}

}  // namespace countmix
