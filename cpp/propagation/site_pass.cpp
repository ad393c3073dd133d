#include "propagation/site_pass.hpp"

#include "likelihoods/node_ladder.hpp"
#include "propagation/level_integral.hpp"

namespace countmix {
namespace {

struct Power {
  double value = 0, log_slope = 0;  // alpha, and its slope in log V
};

// alpha = n V^2 / (n - 1 + V^2), for a level of n rows whose effect has the variance V.
Power power_at(double variance, double rows) {
  constexpr double kLeastPower = 1e-5;   // since G divides by it
  constexpr double kMostVariance = 1.5;  // only a family that is not log-concave passes 1
  const double others = std::max(rows - 1, 0.0);
  const double square = std::pow(std::min(variance, kMostVariance), 2);
  const double share = (1 - kLeastPower) * (others + 1) * square / (others + square);
  const double log_slope = variance < kMostVariance ? 2 * share * others / (others + square) : 0;
  return {kLeastPower + share, log_slope};
}

// The pass over one block of levels.
template <int R>
class BlockPass {
 public:
  BlockPass(const Rows& rows, const Density& density, const ExactEffect& exact, PassOptions options,
            Modes& modes, Sites& sites)
      : exact_(exact),
        slot_(modes.design.slots[exact.slot]),
        options_(options),
        means_(modes.u),
        sites_(sites),
        store_(rows, exact, modes, sites),
        integral_(rows, density, store_, other_roles_) {
    for (const Role role : {kCount, kZero, kDispersion}) {
      if (sites.other_slopes[role].size() > 0) other_roles_.push_back(role);
    }
  }

  PassSums run(Range clusters) {
    for (Index j = clusters.begin; j < clusters.end; ++j) {
      read_level(j);
      sums_.value += integrate_to_tolerance();
      if (!std::isfinite(sums_.value)) break;
      if (options_.nonlinearity) {
        describe_rows(*options_.nonlinearity);
      } else {
        match_level();
      }
    }
    return sums_;
  }

 private:
  using Integral = LevelIntegral<R>;

  bool tilts() const { return level_.power > 0; }

  void read_level(Index cluster) {
    constexpr double kLeastCurvature = 0.3;  // for families that are not log-concave
    const Range places{exact_.starts[cluster], exact_.starts[cluster + 1]};
    const Index first_row = exact_.row(places.begin);
    code_ = slot_.codes[first_row];
    level_.averaging = sites_.averaging[code_];
    const bool has_power = level_.averaging == Averaging::kTiltedRule;
    const Index least_nodes = options_.nonlinearity ? 3 : 0;  // two cannot show a third derivative
    members_.resize(places.size());
    copies_ = squared_loadings_ = 0;
    for (Index k = 0; k < places.size(); ++k) {
      RowSite<R>& row = members_[k];
      store_.read(exact_.row(places.begin + k), level_.averaging, least_nodes, row);
      copies_ += row.copies;
      squared_loadings_ += row.loadings.squaredNorm();
      // These are the free energy's W tau / 2 and G's -w tau / 2.
      sums_.value += 0.5 * row.copies * (row.root * row.site.weight * row.root).trace();
      if (has_power) sums_.value -= 0.5 * row.copies * row.multipliers.variance.trace();
    }
    const double scale_squared =
        1 / std::max(sites_.conditional_precisions[code_], kLeastCurvature);
    held_ = {sites_.variance_ratios[code_] * scale_squared, sites_.variance_multipliers[code_]};
    power_ = has_power ? power_at(held_.variance, copies_) : Power{};
    level_.centre = means_[slot_.entry(first_row)];
    level_.scale = std::sqrt(scale_squared);
    level_.power = power_.value;
  }

  double integrate_to_tolerance() {
    constexpr double kPriorReach = 6.5;       // no tail outlasts the prior's
    constexpr double kMostRowsCounted = 500;  // a larger level is allowed no more error
    // The ladder's first guess is for a far tighter tolerance.
    const double care = options_.error_per_row > 1e-7 ? 0.3 : 0.6;
    constexpr Index kEnoughNodes = 300;
    const double tolerance = options_.error_per_row * std::min(copies_, kMostRowsCounted);
    const double spread =
        level_.scale * std::sqrt(squared_loadings_ / static_cast<double>(members_.size()));
    NodeLadder ladder(care * spread, (kPriorReach + std::abs(level_.centre)) / level_.scale);
    for (double previous = INFINITY;;) {
      const auto [value, error] = integral_.integrate(ladder.rule(), members_, held_, level_);
      // More nodes are wasted until they are centred.
      const bool is_centred = std::abs(level_.shift) < level_.scale;
      if (!std::isfinite(value) || !is_centred) return value;
      ladder.judge(error, std::abs(value - previous));
      if (!ladder.climb(tolerance, kEnoughNodes)) {
        if (ladder.error() > tolerance) sums_.shortfall += ladder.error();
        return value;
      }
      previous = value;
    }
  }

  void match_level() {
    sums_.centring += sites_.conditional_precisions[code_] * level_.shift * level_.shift;
    sums_.worst = std::max(sums_.worst, std::pow(level_.shift / level_.scale, 2));
    for (Index k = 0; k < std::ssize(members_); ++k) match_row(k);
    if (tilts()) match_variance();
  }

  void match_row(Index member) {
    RowSite<R>& row = members_[member];
    const RowMoments<R> moments = integral_.moments_of(member);
    const Site<R> matched = row.matched_site(moments, level_);
    sums_.mismatch += row.copies * row.distance_to(matched, level_);
    for (Index a = 0; a < std::ssize(other_roles_); ++a) {
      sites_.other_slopes[other_roles_[a]][row.index] =
          row.copies * integral_.mean(member, Integral::kOtherSlopes + a);
    }
    // The exact effect's loading moves G by the slope's covariance with u, and it moves H_jj.
    const ByAxis<R> with_u =
        level_.sd * (moments.slope_on_u + matched.weight * row.root * moments.z_on_u);
    const ByAxis<R> through_precision =
        row.site.weight * row.loadings / sites_.conditional_precisions[code_];
    sites_.loading_slopes(row.index, exact_.slot) +=
        row.copies * (with_u + through_precision)[R == 1 ? kCount : slot_.role];

    const double step = options_.step;
    row.site.slope += step * (matched.slope - row.site.slope);
    row.site.weight += step * (matched.weight - row.site.weight);
    if (tilts()) move_multipliers(moments, row);
    store_.write(row, tilts());
  }

  void move_multipliers(const RowMoments<R>& moments, RowSite<R>& row) {
    constexpr double kLeastVariance = 1e-3;  // below it, z has all its weight on one node
    const AxisPairs<R> variance = RowSite<R>::z_variance(moments);
    const double distance = moments.z.squaredNorm() + moments.z_on_u.squaredNorm();
    sums_.worst =
        std::max(sums_.worst, variance.determinant() > kLeastVariance ? distance : INFINITY);
    sums_.mismatch +=
        row.copies * (distance + 0.5 * (variance - AxisPairs<R>::Identity()).squaredNorm());
    const Multipliers<R> changes = RowSite<R>::changes(moments, level_);
    row.multipliers.mean += options_.step * changes.mean;
    row.multipliers.coupling += options_.step * changes.coupling;
    row.multipliers.variance += options_.step * changes.variance;
  }

  // G is stationary in V if xi is its slope in V through alpha. Its slope in alpha is the rows'
  // divergence over alpha^2.
  void match_variance() {
    const double multiplier =
        power_.log_slope * integral_.divergence() / (power_.value * power_.value);
    const double growth = level_.sd * level_.sd / held_.variance - 1;
    const double change = multiplier - held_.multiplier;
    sums_.mismatch += 2 * change * change + std::abs(multiplier) * growth * growth;
    sites_.variance_ratios[code_] *= 1 + options_.step * growth;
    sites_.variance_multipliers[code_] += options_.step * change;
  }

  // The rows' residuals are projected on their sum, to which each is proportional for Poisson rows.
  void describe_rows(Nonlinearity& nonlinearity) const {
    const Index span = std::ssize(integral_.weights());
    const auto by_node = [&](const double* values) {
      return Eigen::Map<const Eigen::ArrayXd>(values, span);
    };
    const auto residual = [&](Index k, const RowMoments<R>& moments) {
      return by_node(integral_.given_u(k, Integral::kSlope)) - moments.slope[0] -
             moments.slope_on_u[0] / level_.sd * by_node(integral_.deviations().data());
    };
    Eigen::ArrayXd total = Eigen::ArrayXd::Zero(span), own(span);
    for (Index k = 0; k < std::ssize(members_); ++k) {
      const RowSite<R>& row = members_[k];
      total += row.copies * row.loadings.squaredNorm() * residual(k, integral_.moments_of(k));
    }
    const Eigen::ArrayXd weighted = by_node(integral_.weights().data()) * total;
    const double sd = std::sqrt(dot_packs(weighted.data(), total.data(), span));
    for (Index k = 0; k < std::ssize(members_); ++k) {
      const RowSite<R>& row = members_[k];
      const RowMoments<R> moments = integral_.moments_of(k);
      own = residual(k, moments);
      nonlinearity.powers[row.index] = level_.power;
      nonlinearity.residual_sds[row.index] =
          sd > 0 ? dot_packs(own.data(), weighted.data(), span) / sd : 0;
      // By Stein's identity, the slope's covariance with z^2 is tau times the third derivative.
      const double covariance =
          integral_.mean(k, Integral::kSlopeZz) - moments.slope[0] * moments.zz(0, 0);
      nonlinearity.thirds[row.index] = covariance / (row.root(0, 0) * row.root(0, 0));
    }
  }

  const ExactEffect& exact_;
  const RandomDesign::Slot slot_;
  const PassOptions options_;
  const Vector& means_;
  Sites& sites_;
  std::vector<Role> other_roles_;
  SiteStore<R> store_;
  Integral integral_;
  PassSums sums_;

  // The level in hand.
  Code code_ = 0;
  std::vector<RowSite<R>> members_;
  double copies_ = 0, squared_loadings_ = 0;
  LevelPosterior level_{};
  HeldVariance held_{};
  Power power_;
};

}  // namespace

PassSums& PassSums::operator+=(const PassSums& other) {
  value += other.value;
  mismatch += other.mismatch;
  worst = std::max(worst, other.worst);
  centring += other.centring;
  shortfall += other.shortfall;
  return *this;
}

PassSums update_sites(const Rows& rows, const Density& density, const ExactEffect& exact,
                      PassOptions options, Modes& modes, Sites& sites, Workers& workers) {
  return sum_blocks(workers, exact.blocks, [&](Range clusters) {
    if (modes.design.roles.size() == 1)
      return BlockPass<1>(rows, density, exact, options, modes, sites).run(clusters);
    return BlockPass<2>(rows, density, exact, options, modes, sites).run(clusters);
  });
}

}  // namespace countmix
