#include "statistics/row_statistics.hpp"

#include "families/zero_inflation.hpp"
#include "likelihoods/likelihood.hpp"
#include "statistics/distribution.hpp"

namespace countmix {
namespace {

double saturated_total(const Counts& counts, const Density& density, Workers& workers) {
  const Counts::Tally& tally = *counts.tally;
  return sum_blocks(workers, row_blocks(std::ssize(tally.values), kTile), [&](Range tile) {
    RowBatch batch(kTile);
    load_counts(&tally.values[tile.begin], tile.size(), batch);
    saturate(density, batch, tile.size());
    return dot(batch.value, &tally.weights[tile.begin], tile.size());
  });
}

// eta += z b
void add_cluster_effects(const Grouping& grouping, const Matrix& b, Range tile, double* eta) {
  for (Index a = 0; a < grouping.width(); ++a) {
    for (Index row = tile.begin; row < tile.end; ++row)
      eta[row - tile.begin] += grouping.effects[a].at(row) * b(a, grouping.codes[row]);
  }
}

}  // namespace

void saturate(const Density& density, RowBatch& batch, Index count) {
  std::copy_n(batch.log_y, count, batch.eta);
  for (double gain = 1, rounds = 0; gain > 1e-12 && rounds < 100; ++rounds) {
    density.evaluate(batch, count, Depth::kMode);
    gain = 0;
    for (Index i = 0; i < count; ++i) {
      if (batch.y[i] == 0) {
        batch.value[i] = 0;
        continue;
      }
      const double step = batch.e[i] / std::max(-batch.ee[i], std::abs(batch.e[i]) + 1e-300);
      batch.eta[i] += step;
      gain = std::max(gain, step * batch.e[i]);
    }
  }
}

RowStatistics& RowStatistics::operator+=(const RowStatistics& other) {
  pearson_chi2 += other.pearson_chi2;
  deviance += other.deviance;
  score_numerator += other.score_numerator;
  score_variance += other.score_variance;
  fitted_total += other.fitted_total;
  if (other.worst_chi2 > worst_chi2) {
    worst_chi2 = other.worst_chi2;
    worst_row = other.worst_row;
  }
  return *this;
}

RowStatistics row_statistics(const Rows& rows, const Family& family, const Vector& theta,
                             const std::vector<Matrix>& modes, Workers& workers) {
  const double phi = Layout(rows, family).phi_of(theta);
  std::unique_ptr<Density> density = family.density(phi);
  const double saturated = saturated_total(rows.counts, *density, workers),
               shift = family.log_mean_shift(phi);
  if (rows.inflated()) density = zero_inflated(std::move(density), family.has_parameter);
  RowStatistics total = sum_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    RowStatistics part;
    RowBatch batch(kTile);
    double chi2[kTile], numerator[kTile], means[kTile], squares[kTile];
    for_tiles(block, [&](Range tile) {
      const Index count = tile.size();
      load_tile(rows, tile, theta, batch);
      for (Index g = 0; g < std::ssize(modes); ++g)
        add_cluster_effects(rows.groupings[g], modes[g], tile, batch.eta);
      for (Index i = 0; i < count; ++i) batch.eta[i] = std::max(batch.eta[i], kLowestEta);
      for (Index i = 0; rows.inflated() && i < count; ++i)
        batch.zeta[i] = std::clamp(batch.zeta[i], -kLargestZeta, kLargestZeta);
      density->evaluate(batch, count, Depth::kValue);
      for (Index i = 0; i < count; i += kLanes) {
        const Pack y = load(batch.y + i), mu = bounded_mean(load(batch.eta + i) + shift);
        Pack mean = mu, variance = family.variance(mu, phi);
        if (rows.inflated()) {
          const Pack logit = load(batch.zeta + i);
          const Logistic structural = logistic(logit);
          mean = structural.q * mu;
          variance = structural.q * (variance + structural.p * mu * mu);
          // No mean can win back the log(1 - pi) that a positive count pays.
          store(batch.value + i,
                load(batch.value + i) +
                    select(y > 0.0, max(logit, Pack{}) + structural.log_norm, Pack{}));
        }
        const Pack square = (y - mean) * (y - mean);
        store(chi2 + i, square / variance);
        store(numerator + i, square - y);
        store(means + i, mean);
        store(squares + i, 2.0 * mean * mean);
      }
      const double* worst = std::max_element(chi2, chi2 + count);
      const double worst_chi2 = *worst;
      const auto add = [&](double* values) {
        return weigh(rows, tile, values), sum(values, count);
      };
      part += {add(chi2),  -2 * add(batch.value),       add(numerator), add(squares),
               add(means), tile.begin + (worst - chi2), worst_chi2};
    });
    return part;
  });
  total.deviance = std::max(0.0, total.deviance + 2 * saturated);
  return total;
}

}  // namespace countmix
