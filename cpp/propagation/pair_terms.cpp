#include "propagation/pair_terms.hpp"

namespace countmix {
namespace {

// Levels that a prior links add the product of their skews, times their cubed correlation.
double linked_skews(const Modes& modes, const RandomDesign::Structured& own, const Vector& skews) {
  const Sparse covariances = modes.precision.prior_covariances(own);
  const Vector sds = Vector(covariances.diagonal()).cwiseSqrt();
  double total = 0;
  for (Index j = 0; j < covariances.cols(); ++j) {
    for (Sparse::InnerIterator it(covariances, j); it; ++it) {
      const double correlation = it.value() / (sds[j] * sds[it.row()]);
      if (it.row() != j) total += 2 * skews[j] * skews[it.row()] * std::pow(correlation, 3);
    }
  }
  return total;
}

}  // namespace

Matrix variance_shares(const Modes& modes, const Sites& sites, const ExactEffect& exact) {
  const RandomDesign& design = modes.design;
  const Role role = std::ranges::min(design.roles);
  Matrix shares = modes.precision.variances().cwiseMax(0);
  for (Index s = 0; s < design.width(); ++s) {
    if (exact.has(s) || design.slots[s].role != role) shares.col(s).setZero();
  }
  const Vector totals = shares.rowwise().sum().cwiseMax(1e-300);
  shares.array().colwise() /= totals.array();
  shares.array().colwise() *= sites.variances.of(role, role).array();
  return shares;
}

PairTerms pair_terms(const Rows& rows, const Modes& modes, const Sites& sites,
                     const ExactEffect& exact, const Nonlinearity& nonlinearity) {
  const RandomDesign& design = modes.design;
  const Role role = std::ranges::min(design.roles);
  const Matrix shares = variance_shares(modes, sites, exact);
  const Matrix blocks = modes.precision.diagonal_blocks();
  // A level's variance grows with its prior's only as far as the prior decides it, and that share
  // is the posterior variance of its standardised effect.
  const auto prior_share = [&](Index s, Index level) {
    const RandomDesign::Slot& slot = design.slots[s];
    return blocks(slot.effect, slot.first + slot.stride * level);
  };
  PairTerms terms{0, Vector::Zero(design.width()), Vector::Zero(design.width())};

  Vector by_slot = Vector::Zero(design.width());
  // The sd that a slot gives a row's predictor, with the sign of its loading.
  const auto sd = [&](Index row, Index s) {
    const RandomDesign::Slot& slot = design.slots[s];
    if (!exact.has(s)) return std::copysign(std::sqrt(shares(row, s)), slot.loaded(row));
    const Index b = s == exact.slots[0] ? 0 : 1;
    return slot.loaded(row) * std::sqrt(sites.conditional_variances[slot.codes[row]](b, b));
  };
  for (Index s = 0; s < design.width(); ++s) {
    const RandomDesign::Slot slot = design.slots[s];
    if (slot.role != role) continue;
    // Each effect of the same grouping takes its turn as one of the three factors of c^3.
    for (Index other = s - slot.effect; other < s - slot.effect + slot.stride; ++other) {
      if (exact.has(s) && !exact.has(other)) continue;  // that is the second kind of term
      Vector sums = Vector::Zero(slot.levels), squares = sums;
      for (Index i = 0; i < rows.size(); ++i) {
        const double skew = nonlinearity.thirds[i] * std::pow(sd(i, s), 2) * sd(i, other);
        sums[slot.codes[i]] += rows.weight(i) * skew;
        squares[slot.codes[i]] += rows.weight(i) * nonlinearity.powers[i] * skew * skew;
      }
      if (const RandomDesign::Structured* own = design.structure_of(s); own && other == s) {
        const double missed = linked_skews(modes, *own, sums) / 12;
        terms.loglik += missed;
        terms.slopes[s] += 6 * missed * blocks(slot.effect, slot.entries()).mean();
      }
      for (Index level = 0; level < slot.levels; ++level) {
        const double missed = (sums[level] * sums[level] - squares[level]) / (other == s ? 12 : 4);
        by_slot[s] += missed;
        if (exact.has(s)) continue;
        terms.loglik += missed;
        terms.slopes[s] += 4 * missed * prior_share(s, level);
        terms.slopes[other] += 2 * missed * prior_share(other, level);
      }
    }
  }
  // With priors, the choice of an exact effect is left as the design made it.
  for (Index s = 0; design.structured.empty() && s < design.width(); ++s)
    terms.gains[s] = by_slot(exact_with(design, s)).sum() - by_slot(exact.slots).sum();
  if (exact.is_none()) return terms;
  const Index first = exact.slots[0];
  if (design.slots[first].role != role) return terms;

  // The sum of W_i a_i epsilon_i is what v does to the level's mean, whose variance is known. So x
  // is split into its regression on W a, and a remainder that is taken as independent.
  const RandomDesign::Slot slot = design.slots[first];
  const Vector &weights = modes.weights.of(role, role), &variances = sites.variances.of(role, role);
  for (Index j = 0; j < exact.clusters(); ++j) {
    double cross = 0, square = 0;
    Eigen::Matrix<double, Eigen::Dynamic, 1, 0, kMaxEffects> prior_shares(design.width());
    prior_shares.setZero();
    for (Index place = exact.starts[j]; place < exact.starts[j + 1]; ++place) {
      const Index i = exact.row(place);
      const double pull = weights[i] * slot.loaded(i);
      cross += nonlinearity.residual_sds[i] * pull * variances[i];
      square += pull * pull / rows.weight(i) * variances[i];
      for (Index s = 0; s < design.width(); ++s)
        prior_shares[s] += shares(i, s) / variances[i] * prior_share(s, design.slots[s].codes[i]);
    }
    if (!(square > 0)) continue;
    const Index level = slot.codes[exact.row(exact.starts[j])];
    const double own_share = prior_share(first, level);
    const double moved = own_share - sites.conditional_variances[level](0, 0);
    const double power = nonlinearity.powers[exact.row(exact.starts[j])];
    const double missed = 0.5 * std::pow(cross / square, 2) * (moved - power * square);
    terms.loglik += missed;
    terms.slopes[first] += 4 * missed * own_share;
    terms.slopes +=
        2 * missed / static_cast<double>(exact.starts[j + 1] - exact.starts[j]) * prior_shares;
  }
  return terms;
}

}  // namespace countmix
