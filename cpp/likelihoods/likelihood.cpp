#include "likelihoods/likelihood.hpp"

namespace countmix {
namespace {

// The weighted sum of term(y) over all rows, from the tally of distinct counts.
template <class Term>
Eigen::Vector3d sum_over_counts(const Counts& counts, Workers& workers, const Term& term) {
  const Counts::Tally& tally = *counts.tally;
  return sum_blocks(workers, row_blocks(std::ssize(tally.values)), [&](Range block) {
    Jet total;
    for (Index i = block.begin; i < block.end; i += kLanes) {
      const Index left = block.end - i;
      total = total + load_some(&tally.weights[i], left) * term(load_some(&tally.values[i], left));
    }
    return Eigen::Vector3d(sum(total.value), sum(total.p), sum(total.pp));
  });
}

// The fraction of `step` that changes no linear predictor by more than `limit` plus its own size,
// judged on a few rows. Some likelihoods level off far from the data, and a leap there would stay.
double predictor_reach(const Design& design, const Column<double>& offset, const double* theta,
                       const double* step, double limit) {
  double fraction = 1;
  for (Index j = 0; j < design.coded_width(); ++j) {
    fraction = std::min(fraction, (2 * limit + std::abs(theta[j])) / std::abs(step[j]));
  }
  for (Index i = 0; i < design.rows; i += design.rows / 32 + 1) {
    double now = offset ? offset[i] : 0, change = 0;
    design.add_product({i, i + 1}, step, &change);
    if (std::abs(change) <= limit) continue;
    design.add_product({i, i + 1}, theta, &now);
    fraction = std::min(fraction, (limit + std::abs(now)) / std::abs(change));
  }
  return fraction;
}

}  // namespace

BlockSum::BlockSum(Rows rows, RowModel model, Workers& workers)
    : rows_(std::move(rows)), model_(model), layout_(rows_, *model.family), workers_(workers) {
  saturated_ =
      sum_over_counts(rows_.counts, workers, [](Pack y) { return Jet{saturated_poisson(y)}; })[0];
  // Rounding in eta moves a row's log-likelihood by its residual, which is about sqrt(y).
  rounding_ = 1e-13 * std::sqrt(rows_.counts.total);
}

double BlockSum::noise(double value) const { return Objective::noise(value) + rounding_; }

double BlockSum::reach(const Vector& theta, const Vector& step) const {
  double fraction = predictor_reach(rows_.design, rows_.offset, theta.data(), step.data(), 4);
  if (rows_.inflated()) {
    const Index z = layout_.zero;
    fraction = std::min(fraction, predictor_reach(rows_.zero_design, {}, &theta[z], &step[z], 2));
  }
  for (Index k = layout_.first_loading; k < layout_.size; ++k) {
    fraction = std::min(fraction, (0.3 + 0.7 * std::abs(theta[k])) / std::abs(step[k]));
  }
  return fraction;
}

Sums BlockSum::total(const Vector& theta, Depth depth) {
  workers_.count_step();
  const std::unique_ptr<Density> density = model_.at(layout_.phi_of(theta));
  Sums sums = theta.allFinite() ? add_up(theta, *density, depth) : Sums{NAN, {}, {}};
  if (!std::isfinite(sums.value))
    return {-INFINITY, Vector::Zero(layout_.size), Bordered(layout_.size, 0)};
  sums.value += saturated_;
  if (const Index phi = layout_.phi; phi >= 0) {
    const auto terms =
        sum_over_counts(rows_.counts, workers_, [&](Pack y) { return density->count_terms(y); });
    sums.value += terms[0];
    if (sums.gradient.size() > 0) sums.gradient[phi] += terms[1];
    if (sums.hessian.size() > 0) sums.hessian.lower(phi, phi) += terms[2];
  }
  return sums;
}

RowScores BlockSum::row_scores(const Vector& theta) {
  const Index n = rows_.size(), rest = layout_.size - layout_.zero - rows_.zero_design.width();
  RowScores scores{Vector::Zero(n), Vector::Zero(rows_.inflated() ? n : 0), Matrix::Zero(n, rest)};
  scores_ = &scores;
  total(theta, Depth::kHessian);
  scores_ = nullptr;
  if (layout_.phi < 0) return scores;
  const std::unique_ptr<Density> density = model_.at(theta[layout_.phi]);
  for_blocks(workers_, row_blocks(n), [&](Range block) {
    for (Index i = block.begin; i < block.end; i += kLanes) {
      const Pack slope = density->count_terms(load_some(&rows_.counts.y[i], n - i)).p;
      for (Index k = 0; k < std::min(kLanes, n - i); ++k)
        scores.rest(i + k, 0) += rows_.weight(i + k) * slope[k];
    }
  });
  return scores;
}

Sums BlockSum::zero_sums(Depth depth, Index leading) const {
  if (depth == Depth::kValue) return {};
  return {0, Vector::Zero(layout_.size), Bordered(layout_.size, leading)};
}

Index BlockSum::block_rows(Index leading) const {
  return std::max(kBlockRows,
                  std::min((layout_.size - leading) * layout_.size / 2, 32 * kBlockRows));
}

void BlockSum::add_gradient(Range tile, const double* e, const double* z, const double* p,
                            Vector& gradient) const {
  rows_.design.add_transposed(tile, e, gradient.data());
  if (rows_.inflated()) rows_.zero_design.add_transposed(tile, z, &gradient[layout_.zero]);
  if (layout_.phi >= 0) gradient[layout_.phi] += sum(p, tile.size());
  if (!scores_) return;
  std::copy_n(e, tile.size(), &scores_->eta[tile.begin]);
  if (rows_.inflated()) std::copy_n(z, tile.size(), &scores_->zeta[tile.begin]);
  if (layout_.phi >= 0) std::copy_n(p, tile.size(), &scores_->rest(tile.begin, 0));
}

void BlockSum::add_hessian_row(Range tile, Index parameter, const double* by_eta,
                               const double* by_zeta, Bordered& hessian) const {
  const Index stride = hessian.panel.rows();
  rows_.design.add_transposed(tile, by_eta, &hessian.lower(parameter, 0), stride);
  if (by_zeta && rows_.inflated()) {
    rows_.zero_design.add_transposed(tile, by_zeta, &hessian.lower(parameter, layout_.zero),
                                     stride);
  }
}

void BlockSum::add_derivatives(Range tile, RowBatch& batch, Sums& sums) const {
  for (double* values : {batch.e, batch.ee}) weigh(rows_, tile, values);
  rows_.design.add_gram(tile, batch.ee, sums.hessian);
  if (rows_.inflated()) {
    for (double* values : {batch.z, batch.zz, batch.ez, batch.pz}) weigh(rows_, tile, values);
    rows_.zero_design.add_gram(tile, batch.zz, sums.hessian, layout_.zero);
    double cross[kTile];
    for (Index j = 0; j < rows_.zero_design.width(); ++j) {
      const double* x = rows_.zero_design.column(j) + tile.begin;
      for (Index i = 0; i < tile.size(); ++i) cross[i] = batch.ez[i] * x[i];
      add_hessian_row(tile, layout_.zero + j, cross, nullptr, sums.hessian);
    }
  }
  if (const Index phi = layout_.phi; phi >= 0) {
    for (double* values : {batch.p, batch.pp, batch.ep}) weigh(rows_, tile, values);
    sums.hessian.lower(phi, phi) += sum(batch.pp, tile.size());
    add_hessian_row(tile, phi, batch.ep, batch.pz, sums.hessian);
  }
  add_gradient(tile, batch.e, batch.z, batch.p, sums.gradient);
}

void load_tile(const Rows& rows, Range tile, const Vector& theta, RowBatch& batch) {
  const Index count = tile.size();
  std::copy_n(&rows.counts.y[tile.begin], count, batch.y);
  std::copy_n(&rows.counts.log_y[tile.begin], count, batch.log_y);
  if (rows.offset) {
    std::copy_n(&rows.offset[tile.begin], count, batch.eta);
  } else {
    std::fill_n(batch.eta, count, 0.0);
  }
  rows.design.add_product(tile, theta.data(), batch.eta);
  if (rows.inflated()) {
    std::fill_n(batch.zeta, count, 0.0);
    rows.zero_design.add_product(tile, &theta[rows.design.width()], batch.zeta);
  }
  batch.pad(count);
}

void weigh(const Rows& rows, Range tile, double* values) {
  if (!rows.weights) return;
  for (Index i = 0; i < tile.size(); ++i) values[i] *= rows.weights[tile.begin + i];
}

}  // namespace countmix
