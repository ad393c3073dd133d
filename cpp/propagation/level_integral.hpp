// G for one level of the exact effect, and the posterior moments of its rows. See propagation.hpp
// for the notation.
#pragma once

#include "likelihoods/node_weights.hpp"
#include "propagation/row_site.hpp"

namespace countmix {

// The term xi ((u - centre)^2 - V), as `multiplier` times ((u - centre)^2 / V - 1).
struct HeldVariance {
  double variance, multiplier;
};

template <int R>
class LevelIntegral {
 public:
  // A row's means over z, which are found at each node of u. l' is its slope.
  static constexpr Index kSlope = 0, kSlopeZ = kSlope + R, kSlopeZz = kSlopeZ + R * R,
                         kOtherSlopes = kSlopeZz + 1, kZ = kOtherSlopes + 2, kZz = kZ + R,
                         kMoments = kZz + R * R;

  // `other_roles` are the predictors without effects.
  LevelIntegral(const Rows& rows, const Density& density, const SiteStore<R>& store,
                const std::vector<Role>& other_roles)
      : rows_(rows), density_(density), store_(store), other_roles_(other_roles) {}

  // Returns G, but for its terms -w tau / 2. Sets the level's shift and sd.
  Normalised integrate(const Rule& rule, std::span<const RowSite<R>> members, HeldVariance held,
                       LevelPosterior& level) {
    span_ = padded(rule.size);
    power_ = level.power;
    for (std::vector<double>* values : {&offsets_, &weights_, &standard_weights_, &divergences_})
      values->resize(span_);
    if (std::ssize(moments_) < std::ssize(members) * kMoments * span_)
      moments_.resize(members.size() * kMoments * span_);
    const double precision = 1 / held.variance;
    for (Index l = 0; l < span_; l += kLanes) {
      const Pack offset = level.scale * load(&rule.nodes[l]), u = level.centre + offset;
      store(&offsets_[l], offset);
      store(&divergences_[l], Pack{});
      store(&weights_[l], load(&rule.log_weights[l]) - 0.5 * u * u +
                              held.multiplier * (offset * offset * precision - 1.0));
    }
    add_rows(members, level.averaging);
    Normalised found = normalise(weights_.data(), rule);
    found.log_total += std::log(level.scale);
    find_level_moments(level);
    return found;
  }

  RowMoments<R> moments_of(Index member) const {
    RowMoments<R> at;
    for (Index a = 0; a < R; ++a) {
      at.slope[a] = mean(member, kSlope + a);
      at.slope_on_u[a] = on_u(member, kSlope + a);
    }
    for (Index a = 0; a < R * R; ++a) at.slope_z(a) = mean(member, kSlopeZ + a);
    if (power_ == 0) return at;
    for (Index a = 0; a < R; ++a) {
      at.z[a] = mean(member, kZ + a);
      at.z_on_u[a] = on_u(member, kZ + a);
    }
    for (Index a = 0; a < R * R; ++a) at.zz(a) = mean(member, kZz + a);
    return at;
  }

  double mean(Index member, Index moment) const {
    return dot_packs(given_u(member, moment), weights_.data(), span_);
  }
  // The Kullback-Leibler divergence of the rows' tilted z from their rules.
  double divergence() const { return dot_packs(divergences_.data(), weights_.data(), span_); }

  // By node of u: a moment, the posterior weights, and u less its mean.
  const double* given_u(Index member, Index moment) const {
    return &moments_[(member * kMoments + moment) * span_];
  }
  const std::vector<double>& weights() const { return weights_; }
  const std::vector<double>& deviations() const { return offsets_; }

 private:
  static constexpr Index kBatchNodes = 512;  // so that a batch stays in the first-level cache
  static constexpr Index kMostNodes =
      R == 1 ? kMostDeviationNodes : kMostDeviationNodes * kMostDeviationNodes;

  double on_u(Index member, Index moment) const {
    return dot_packs(given_u(member, moment), standard_weights_.data(), span_);
  }

  void add_rows(std::span<const RowSite<R>> members, Averaging averaging) {
    const Depth depth = averaging == Averaging::kExpansion ? Depth::kLaplace
                        : other_roles_.empty()             ? Depth::kMode
                                                           : Depth::kHessian;
    const auto length = [&](Index k) { return std::ssize(*members[k].rule) * span_; };
    for (Index first = 0, last = 0; first < std::ssize(members); first = last) {
      if (first > 0) check_interruption();
      if (length(first) > capacity_) {
        capacity_ = std::max(length(first), kBatchNodes);
        batch_ = std::make_unique<RowBatch>(capacity_);
      }
      Index filled = 0;
      for (; last < std::ssize(members) && filled + length(last) <= capacity_; ++last) {
        place_nodes(members[last], filled);
        filled += length(last);
      }
      density_.evaluate(*batch_, filled, depth);
      for (Index k = first, at = 0; k < last; at += length(k++)) {
        double* out = &moments_[k * kMoments * span_];
        switch (averaging) {
          case Averaging::kExpansion: expand_in_tau(members[k], at, out); break;
          case Averaging::kRule: average_over_z<false>(members[k], at, out); break;
          case Averaging::kTiltedRule: average_over_z<true>(members[k], at, out); break;
        }
      }
    }
  }

  // A row's nodes come in runs over u, one run for each z.
  void place_nodes(const RowSite<R>& row, Index at) {
    const Index span = span_, end = at + std::ssize(*row.rule) * span;
    const auto fill = [&](double* values, double value) {
      for (Index k = at; k < end; k += kLanes) store(values + k, splat(value));
    };
    fill(batch_->y, rows_.counts.y[row.index]);
    fill(batch_->log_y, rows_.counts.log_y[row.index]);
    for (const Predictor& own : rows_.predictors) {
      if (own.role == store_.role(0) || own.role == store_.role(R - 1)) continue;
      fill(batch_->input(own.role), row.predictors[own.role]);
    }
    const double* offsets = offsets_.data();
    for (Index axis = 0; axis < R; ++axis) {
      const double loading = row.loadings[axis], predictor = row.predictors[store_.role(axis)];
      double* input = batch_->input(store_.role(axis)) + at;
      for (const DeviationNode<R>& node : *row.rule) {
        const double centre = predictor + row.root.row(axis).dot(node.z);
        for (Index l = 0; l < span; l += kLanes)
          store(input + l, centre + loading * load(offsets + l));
        input += span;
      }
    }
  }

  // Adds the row's term to the log weights of u, and writes its moments to `out`. Unless `tilts`,
  // alpha is 0, and z keeps the weights of its rule.
  template <bool tilts>
  void average_over_z(const RowSite<R>& row, Index at, double* __restrict out) {
    const DeviationNode<R>* nodes = row.rule->data();
    const Index count = std::ssize(*row.rule), span = span_, others = std::ssize(other_roles_);
    double constants[kMostNodes], couplings[kMostNodes];
    for (Index n = 0; tilts && n < count; ++n) {
      const ByAxis<R>& z = nodes[n].z;
      constants[n] = z.dot(0.5 * row.multipliers.variance * z - row.multipliers.mean);
      couplings[n] = z.dot(row.multipliers.coupling);
    }
    const double power = power_, copies = row.copies;
    const double *values = batch_->value + at, *slopes[R], *other_slopes[2] = {};
    for (Index a = 0; a < R; ++a) slopes[a] = batch_->first(store_.role(a)) + at;
    for (Index a = 0; a < others; ++a) other_slopes[a] = batch_->first(other_roles_[a]) + at;

    for (Index l = 0; l < span; l += kLanes) {
      // The exponents are r less its largest value, `top`.
      Pack exponents[kMostNodes], top = splat(-1e300);
      for (Index n = 0; tilts && n < count; ++n) {
        exponents[n] =
            load(values + n * span + l) + (constants[n] + couplings[n] * load(&offsets_[l]));
        top = max(top, exponents[n]);
      }
      Pack total{}, mean_exponent{}, sums[kMoments] = {};
      for (Index n = 0, k = l; n < count; ++n, k += span) {
        constexpr double kLowestExponent = -100;
        const Pack exponent =
            tilts ? max(power * (exponents[n] - top), splat(kLowestExponent)) : load(values + k);
        const Pack share = tilts ? nodes[n].weight * exp(exponent) : splat(nodes[n].weight);
        const ByAxis<R>& z = nodes[n].z;
        total += share;
        mean_exponent += share * exponent;
        for (Index a = 0; a < R; ++a) {
          const Pack slope = share * load(slopes[a] + k);
          sums[kSlope + a] += slope;
          sums[kZ + a] += share * z[a];
          if (a == 0) sums[kSlopeZz] += slope * (z[0] * z[0]);
          for (Index b = 0; b < R; ++b) {
            sums[kSlopeZ + a + R * b] += slope * z[b];
            sums[kZz + a + R * b] += share * (z[a] * z[b]);
          }
        }
        if (others > 0) sums[kOtherSlopes] += share * load(other_slopes[0] + k);
        if (others > 1) sums[kOtherSlopes + 1] += share * load(other_slopes[1] + k);
      }
      if constexpr (tilts) {
        const Pack inverse = 1.0 / total, log_total = log(total);
        for (Index m = 0; m < kMoments; ++m) store(out + m * span + l, inverse * sums[m]);
        store(&weights_[l], load(&weights_[l]) + copies * top + copies / power * log_total);
        store(&divergences_[l],
              load(&divergences_[l]) + copies * (inverse * mean_exponent - log_total));
      } else {
        for (Index m = 0; m < kZ; ++m) store(out + m * span + l, sums[m]);
        store(&weights_[l], load(&weights_[l]) + copies * mean_exponent);
      }
    }
  }

  // The same for a small tau in the count part alone: the mean of f is f + tau f'' / 2.
  void expand_in_tau(const RowSite<R>& row, Index at, double* __restrict out) {
    const Index span = span_;
    const double root = row.root(0, 0), tau = root * root, copies = row.copies;
    const RowBatch& batch = *batch_;
    for (Index l = 0, k = at; l < span; l += kLanes, k += kLanes) {
      const Pack second = load(batch.ee + k), third = load(batch.eee + k);
      const Pack slope = load(batch.e + k) + 0.5 * tau * third;
      store(&weights_[l],
            load(&weights_[l]) + copies * (load(batch.value + k) + 0.5 * tau * second));
      store(out + kSlope * span + l, slope);
      store(out + kSlopeZ * span + l, root * second);
      store(out + kSlopeZz * span + l, slope + tau * third);
      for (Index a = 0; a < std::ssize(other_roles_); ++a) {
        const Role role = other_roles_[a];
        store(
            out + (kOtherSlopes + a) * span + l,
            load(batch.first(role) + k) + 0.5 * tau * load(batch.third(kCount, kCount, role) + k));
      }
    }
  }

  void find_level_moments(LevelPosterior& level) {
    level.shift = dot_packs(offsets_.data(), weights_.data(), span_);
    for (Index l = 0; l < span_; l += kLanes) {
      store(&offsets_[l], load(&offsets_[l]) - level.shift);
      store(&standard_weights_[l], load(&weights_[l]) * load(&offsets_[l]));
    }
    // A level that its nodes have missed seems to have no variance at all.
    constexpr double kLeastSd = 1e-3;
    const double variance = dot_packs(offsets_.data(), standard_weights_.data(), span_);
    level.sd = std::max(std::sqrt(variance), kLeastSd * level.scale);
    const double inverse = 1 / level.sd;
    for (Index l = 0; l < span_; l += kLanes)
      store(&standard_weights_[l], inverse * load(&standard_weights_[l]));
  }

  const Rows& rows_;
  const Density& density_;
  const SiteStore<R>& store_;
  const std::vector<Role>& other_roles_;
  Index span_ = 0, capacity_ = 0;
  double power_ = 0;
  std::vector<double> offsets_, weights_, standard_weights_, divergences_, moments_;
  std::unique_ptr<RowBatch> batch_;
};

}  // namespace countmix
