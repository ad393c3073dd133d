// One row's site and multipliers, and how its tilted moments change them. See propagation.hpp for
// the notation.
#pragma once

#include "propagation/deviations.hpp"
#include "propagation/sites.hpp"

namespace countmix {

// By the R axes of epsilon and the Q exact effects.
template <int R, int Q>
using ByAxisAndEffect = Eigen::Matrix<double, R, Q>;

// A level of the exact effects.
template <int Q>
struct LevelPosterior {
  // The normal distribution that places its nodes.
  ByAxis<Q> centre;
  AxisPairs<Q> curvature, variance;
  // Its posterior mean is centre + shift. `root` is the Cholesky factor of its covariance.
  ByAxis<Q> shift;
  AxisPairs<Q> root, whitening;
  double power;  // alpha
  Averaging averaging;
};

// Posterior moments of z and of the row's slope l'. `on_u` is the covariance with the whitened
// exact effects. The defaults are those of z where alpha is 0.
template <int R, int Q>
struct RowMoments {
  ByAxis<R> slope;
  ByAxisAndEffect<R, Q> slope_on_u;
  AxisPairs<R> slope_z;
  ByAxis<R> z = ByAxis<R>::Zero();
  ByAxisAndEffect<R, Q> z_on_u = ByAxisAndEffect<R, Q>::Zero();
  AxisPairs<R> zz = AxisPairs<R>::Identity();
};

// A site is the quadratic that stands for one copy of the row in the normal distribution.
template <int R>
struct Site {
  ByAxis<R> slope;      // at the distribution's mean
  AxisPairs<R> weight;  // W
};

// How much of its move a site makes, given the squared length of that move in posterior sds.
inline double share_of_move(double distance) {
  constexpr double kLongestMove = 0.5;  // which binds only far from the fixed point
  return distance > kLongestMove * kLongestMove ? kLongestMove / std::sqrt(distance) : 1;
}

// They add z'(coupling (u - centre) - mean + variance z / 2) to the row's log-likelihood.
template <int R, int Q>
struct Multipliers {
  ByAxis<R> mean;
  ByAxisAndEffect<R, Q> coupling;
  AxisPairs<R> variance;
};

template <int R, int Q>
struct RowSite {
  Index index;
  double copies;
  const DeviationRule<R>* rule;
  ByAxisAndEffect<R, Q> loadings;  // of the exact effects
  ByRole<double> predictors;
  AxisPairs<R> root;  // C
  Site<R> site;
  Multipliers<R, Q> multipliers;

  // The multipliers that are right if the row's log-likelihood is that quadratic.
  Multipliers<R, Q> multipliers_of(const Site<R>& quadratic) const {
    const AxisPairs<R> half = root * quadratic.weight;
    return {root * quadratic.slope, half * loadings, half * root};
  }

  // The regression of the slope on z and u. It is the derivative of G once the moments match, and
  // is exact before that for a quadratic.
  Site<R> matched_site(const RowMoments<R, Q>& at, const LevelPosterior<Q>& level) const {
    AxisPairs<R> on_z = at.slope_z;
    if (level.power > 0) {
      on_z -= at.slope * at.z.transpose() + at.slope_on_u * at.z_on_u.transpose();
      on_z *= z_variance(at).inverse();
    }
    const AxisPairs<R> weight = weight_from_root_slope<R>(root, -on_z);
    return {at.slope + weight * (root * at.z + loadings * level.shift), weight};
  }

  // The changes that make z standard normal and independent of u, if it is normal given u.
  static Multipliers<R, Q> changes(const RowMoments<R, Q>& at, const LevelPosterior<Q>& level) {
    const AxisPairs<R> precision = z_variance(at).inverse() / level.power;
    const ByAxisAndEffect<R, Q> coupling = -precision * at.z_on_u * level.whitening;
    return {precision * at.z + coupling * level.shift, coupling,
            precision - AxisPairs<R>::Identity() / level.power};
  }

  // Given u.
  static AxisPairs<R> z_variance(const RowMoments<R, Q>& at) {
    return at.zz - at.z * at.z.transpose() - at.z_on_u * at.z_on_u.transpose();
  }

  // The squared distance between this site and another, in posterior sds.
  double distance_to(const Site<R>& other, const LevelPosterior<Q>& level) const {
    const AxisPairs<R> change = (other.weight - site.weight) *
                                (root * root + loadings * level.variance * loadings.transpose());
    return (root * (other.slope - site.slope)).squaredNorm() + 0.5 * (change * change).trace();
  }
};

// Reads and writes the rows' sites, in the arrays of `Modes` and `Sites`.
template <int R, int Q>
class SiteStore {
 public:
  SiteStore(const Rows& rows, const ExactEffect& exact, Modes& modes, Sites& sites)
      : rows_(rows), modes_(modes), sites_(sites) {
    for (Index b = 0; b < Q; ++b) exact_[b] = modes.design.slots[exact.slots[b]];
  }

  // The predictor of an axis.
  Role role(Index axis) const { return R == 1 ? exact_[0].role : static_cast<Role>(axis); }

  // The row's rule has at least `least_nodes` on each axis.
  void read(Index i, Averaging averaging, Index least_nodes, RowSite<R, Q>& row) const {
    const auto nodes = [&](Index axis) {
      const bool has_rule = axis < R && averaging != Averaging::kExpansion;
      return has_rule ? std::max<Index>(sites_.nodes[role(axis)][i], least_nodes) : 1;
    };
    row.index = i;
    row.copies = rows_.weight(i);
    row.rule = &deviation_rule<R>(nodes(0), nodes(1));
    for (const Predictor& own : rows_.predictors)
      row.predictors[own.role] = modes_.fixed[own.role][i];
    for (const RandomDesign::Slot& slot : modes_.design.slots)
      row.predictors[slot.role] += slot.loaded(i) * modes_.u[slot.entry(i)];
    const double per_copy = rows_.weights ? 1 / row.copies : 1;
    AxisPairs<R> tau;
    for (Index a = 0; a < R; ++a) {
      for (Index b = 0; b < Q; ++b)
        row.loadings(a, b) = role(a) == exact_[b].role ? exact_[b].loaded(i) : 0;
      row.site.slope[a] = per_copy * modes_.slopes[role(a)][i];
      for (Index b = 0; b < R; ++b) {
        row.site.weight(a, b) = per_copy * modes_.weights.of(role(a), role(b))[i];
        tau(a, b) = sites_.variances.of(role(a), role(b))[i];
      }
    }
    row.root = symmetric_root<R>(tau);
    if (averaging != Averaging::kTiltedRule) return;
    const Eigen::Matrix<double, R, kOffsets> offsets = offsets_of(i).template cast<double>();
    row.multipliers = row.multipliers_of(row.site);
    row.multipliers.mean += offsets.col(0);
    row.multipliers.coupling += offsets.template middleCols<Q>(1);
    row.multipliers.variance += offsets.template rightCols<R>();
  }

  void write(const RowSite<R, Q>& row, bool with_multipliers) {
    for (Index a = 0; a < R; ++a) {
      modes_.slopes[role(a)][row.index] = row.copies * row.site.slope[a];
      for (Index b = 0; b <= a; ++b)
        modes_.weights.of(role(a), role(b))[row.index] = row.copies * row.site.weight(a, b);
    }
    if (!with_multipliers) return;
    const Multipliers<R, Q> quadratic = row.multipliers_of(row.site);
    Eigen::Matrix<double, R, kOffsets> offsets;
    offsets << row.multipliers.mean - quadratic.mean, row.multipliers.coupling - quadratic.coupling,
        row.multipliers.variance - quadratic.variance;
    offsets_of(row.index) = offsets.template cast<float>();
  }

 private:
  static constexpr int kOffsets = 1 + Q + R;

  Eigen::Map<Eigen::Matrix<float, R, kOffsets>> offsets_of(Index row) const {
    return Eigen::Map<Eigen::Matrix<float, R, kOffsets>>(&sites_.multiplier_offsets(0, row));
  }

  const Rows& rows_;
  std::array<RandomDesign::Slot, Q> exact_;
  Modes& modes_;
  Sites& sites_;
};

}  // namespace countmix
