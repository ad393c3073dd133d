#include "propagation/row_pass.hpp"

#include "propagation/row_site.hpp"

namespace countmix {
namespace {

// The nodes for z on each axis. The larger a predictor's variance, the more a count's likelihood
// can skew it. These keep a row's error near 1e-7 up to an sd of 0.8, and 1e-4 up to 2.
template <int R>
constexpr Index kNodesOnAxis = R == 1 ? 16 : 8;

// A row with a large count, or in a level with many counts, has a nearly normal predictor.
template <int R>
constexpr Index kFewNodesOnAxis = R == 1 ? 8 : 4;

// A product of Gauss-Hermite rules, in whole packs.
template <int R>
struct PackedRule {
  explicit PackedRule(Index on_axis) : size(R == 1 ? on_axis : on_axis * on_axis) {
    const Rule& rule = hermite_rule(on_axis);
    for (Index n = 0; n < size; ++n) {
      const Index at[2] = {n % on_axis, n / on_axis};
      log_weights[n] = 0;
      for (Index a = 0; a < R; ++a) {
        z[a][n] = rule.nodes[at[a]];
        log_weights[n] += std::log(rule.weight(at[a]));
      }
    }
  }

  static constexpr Index kMost = R == 1 ? kNodesOnAxis<1> : kNodesOnAxis<2> * kNodesOnAxis<2>;
  Index size;
  double z[R][kMost], log_weights[kMost];
};

// The pass over one block of rows, where R predictors have effects.
template <int R>
class RowPass {
 public:
  RowPass(const Rows& rows, const Density& density, PassOptions options, Modes& modes, Sites& sites)
      : rows_(rows), density_(density), options_(options), modes_(modes), sites_(sites) {
    for (const Role role : {kCount, kZero, kDispersion}) {
      if (sites.other_slopes[role].size() > 0) other_roles_.push_back(role);
    }
  }

  PassSums run(Range block) {
    for_tiles(block, [&](Range tile) {
      modes_.load(tile, means_);
      for (Index first = tile.begin, last = first; first < tile.end; first = last) {
        Index filled = 0;
        for (; last < tile.end && filled + rule_of(last).size <= kBatchNodes; ++last) {
          place_nodes(last, last - tile.begin, filled);
          filled += rule_of(last).size;
        }
        density_.evaluate(nodes_, filled, other_roles_.empty() ? Depth::kMode : Depth::kHessian);
        for (Index i = first, at = 0; i < last; at += rule_of(i++).size) match_row(i, at);
      }
    });
    return sums_;
  }

 private:
  static constexpr Index kBatchNodes = 512;  // so that a batch stays in the first-level cache

  struct Tilted {
    double log_mass;
    ByAxis<R> z, slope;
    AxisPairs<R> zz, slope_z;
    double slope_zz;  // on the first axis
    double other_slopes[2];
  };

  Role role(Index axis) const { return R == 1 ? modes_.design.roles[0] : static_cast<Role>(axis); }

  // The choice follows from the counts alone, so that the likelihood is smooth in theta.
  const PackedRule<R>& rule_of(Index row) const {
    bool is_well_known = true;
    for (Index a = 0; a < R; ++a)
      is_well_known = is_well_known && sites_.nodes[role(a)][row] <= kNodesOfWellKnownLevel;
    return is_well_known ? few_ : many_;
  }

  AxisPairs<R> root_of(Index row) const {
    AxisPairs<R> tau;
    for (Index a = 0; a < R * R; ++a) tau(a) = sites_.variances.of(role(a % R), role(a / R))[row];
    return symmetric_root<R>(tau);
  }

  // For one copy of the row.
  Site<R> site_of(Index row) const {
    const double per_copy = rows_.weights ? 1 / rows_.weights[row] : 1;
    Site<R> site;
    for (Index a = 0; a < R; ++a) {
      site.slope[a] = per_copy * modes_.slopes[role(a)][row];
      for (Index b = 0; b < R; ++b)
        site.weight(a, b) = per_copy * modes_.weights.of(role(a), role(b))[row];
    }
    return site;
  }

  void place_nodes(Index row, Index in_tile, Index at) {
    const PackedRule<R>& rule = rule_of(row);
    const auto fill = [&](double* values, double value) {
      for (Index n = 0; n < rule.size; n += kLanes) store(values + at + n, splat(value));
    };
    fill(nodes_.y, means_.y[in_tile]);
    fill(nodes_.log_y, means_.log_y[in_tile]);
    for (const Predictor& own : rows_.predictors)
      fill(nodes_.input(own.role), means_.input(own.role)[in_tile]);
    const AxisPairs<R> root = root_of(row);
    for (Index a = 0; a < R; ++a) {
      double* input = nodes_.input(role(a)) + at;
      for (Index n = 0; n < rule.size; n += kLanes) {
        Pack value = load(input + n);
        for (Index b = 0; b < R; ++b) value += root(a, b) * load(rule.z[b] + n);
        store(input + n, value);
      }
    }
  }

  Tilted integrate(const PackedRule<R>& rule, Index at, const ByAxis<R>& linear,
                   const AxisPairs<R>& quadratic) const {
    constexpr double kLowestExponent = -100;
    Pack exponents[PackedRule<R>::kMost / kLanes], highest = splat(-1e300);
    for (Index n = 0; n < rule.size; n += kLanes) {
      Pack exponent = load(nodes_.value + at + n) + load(rule.log_weights + n);
      for (Index a = 0; a < R; ++a) {
        Pack factor = splat(-linear[a]);
        for (Index b = 0; b < R; ++b) factor += 0.5 * quadratic(a, b) * load(rule.z[b] + n);
        exponent += factor * load(rule.z[a] + n);
      }
      highest = max(highest, exponents[n / kLanes] = exponent);
    }
    double top = highest[0];
    for (Index lane = 1; lane < kLanes; ++lane) top = std::max(top, highest[lane]);

    Pack total{}, z[R] = {}, slope[R] = {}, zz[R * R] = {}, slope_z[R * R] = {}, slope_zz{},
                  others[2] = {};
    for (Index n = 0; n < rule.size; n += kLanes) {
      const Pack share = exp(max(exponents[n / kLanes] - top, splat(kLowestExponent)));
      total += share;
      for (Index a = 0; a < R; ++a) {
        const Pack own_z = share * load(rule.z[a] + n);
        const Pack own_slope = share * load(nodes_.first(role(a)) + at + n);
        z[a] += own_z;
        slope[a] += own_slope;
        if (a == 0) slope_zz += own_slope * load(rule.z[0] + n) * load(rule.z[0] + n);
        for (Index b = 0; b < R; ++b) {
          zz[a + R * b] += own_z * load(rule.z[b] + n);
          slope_z[a + R * b] += own_slope * load(rule.z[b] + n);
        }
      }
      for (Index k = 0; k < std::ssize(other_roles_); ++k)
        others[k] += share * load(nodes_.first(other_roles_[k]) + at + n);
    }

    const double mass = sum(total), inverse = 1 / mass;
    Tilted found;
    found.log_mass = top + std::log(mass);
    for (Index a = 0; a < R; ++a) {
      found.z[a] = inverse * sum(z[a]);
      found.slope[a] = inverse * sum(slope[a]);
    }
    for (Index a = 0; a < R * R; ++a) {
      found.zz(a) = inverse * sum(zz[a]);
      found.slope_z(a) = inverse * sum(slope_z[a]);
    }
    found.slope_zz = inverse * sum(slope_zz);
    for (Index k = 0; k < std::ssize(other_roles_); ++k)
      found.other_slopes[k] = inverse * sum(others[k]);
    return found;
  }

  void match_row(Index row, Index at) {
    const double copies = rows_.weight(row);
    const AxisPairs<R> root = root_of(row);
    const Site<R> site = site_of(row);
    const Tilted tilted = integrate(rule_of(row), at, root * site.slope, root * site.weight * root);
    sums_.value += copies * tilted.log_mass;
    if (Nonlinearity* described = options_.nonlinearity) {
      // By Stein's identity, the slope's covariance with z^2 is tau times the third derivative.
      described->thirds[row] =
          (tilted.slope_zz - tilted.slope[0] * tilted.zz(0, 0)) / (root(0, 0) * root(0, 0));
      described->powers[row] = 1;
      described->residual_sds[row] = 0;
      return;
    }

    constexpr double kLeastVariance = 1e-3;  // below it, z has all its weight on one node
    const AxisPairs<R> variance = tilted.zz - tilted.z * tilted.z.transpose();
    const AxisPairs<R> on_z = (tilted.slope_z - tilted.slope * tilted.z.transpose()) *
                              (variance + 1e-300 * AxisPairs<R>::Identity()).inverse();
    const AxisPairs<R> weight = weight_from_root_slope<R>(root, -on_z);
    const ByAxis<R> slope = tilted.slope + weight * root * tilted.z;
    const AxisPairs<R> change = (weight - site.weight) * root * root;
    const double distance =
        (root * (slope - site.slope)).squaredNorm() + 0.5 * (change * change).trace();
    sums_.mismatch += copies * distance;
    sums_.worst = std::max(
        sums_.worst, variance.determinant() > kLeastVariance ? tilted.z.squaredNorm() : INFINITY);

    const double step = options_.step * share_of_move(distance);
    for (Index a = 0; a < R; ++a) {
      modes_.slopes[role(a)][row] += copies * step * (slope[a] - site.slope[a]);
      for (Index b = 0; b <= a; ++b)
        modes_.weights.of(role(a), role(b))[row] += copies * step * (weight - site.weight)(a, b);
    }
    for (Index k = 0; k < std::ssize(other_roles_); ++k)
      sites_.other_slopes[other_roles_[k]][row] = copies * tilted.other_slopes[k];
  }

  const PackedRule<R> few_{kFewNodesOnAxis<R>}, many_{kNodesOnAxis<R>};

  const Rows& rows_;
  const Density& density_;
  const PassOptions options_;
  Modes& modes_;
  Sites& sites_;
  std::vector<Role> other_roles_;
  RowBatch means_{kTile}, nodes_{kBatchNodes};
  PassSums sums_;
};

}  // namespace

PassSums update_row_sites(const Rows& rows, const Density& density, PassOptions options,
                          Modes& modes, Sites& sites, Workers& workers) {
  return sum_blocks(workers, row_blocks(rows.size(), kBlockRows / 4), [&](Range block) {
    if (modes.design.roles.size() == 1)
      return RowPass<1>(rows, density, options, modes, sites).run(block);
    return RowPass<2>(rows, density, options, modes, sites).run(block);
  });
}

}  // namespace countmix
