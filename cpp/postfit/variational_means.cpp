#include "postfit/variational_means.hpp"

#include "numeric/rules.hpp"

namespace countmix {
namespace {

// Sets the modes' slopes and weights to their averages over a normal log rate for each row.
void average_derivatives(const Rows& rows, Modes& modes, const Density& density,
                         const Vector& variances, Workers& workers) {
  for_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      using Tile = Eigen::Map<Eigen::ArrayXd>;
      const Index count = tile.size();
      modes.load(tile, batch);
      const Eigen::ArrayXd centre = Tile(batch.eta, count);
      const Eigen::ArrayXd sd = variances.segment(tile.begin, count).array().sqrt();
      // Each rule averages exp(eta) to about six digits up to its sd; the last does so up to 2.5.
      const double widest = sd.maxCoeff();
      const Rule& rule = hermite_rule(widest < 0.45 ? 4 : widest < 1.3 ? 8 : 16);
      Tile slopes(&modes.slopes[kCount][tile.begin], count),
          weights(&modes.weights.of(kCount, kCount)[tile.begin], count);
      slopes.setZero();
      weights.setZero();
      for (Index k = 0; k < rule.size; ++k) {
        const double node = rule.nodes[k], share = std::exp(rule.log_weights[k] - node * node / 2);
        Tile(batch.eta, count) = centre + node * sd;
        density.evaluate(batch, count, Depth::kMode);
        slopes += share * Tile(batch.e, count);
        weights -= share * Tile(batch.ee, count);
      }
      weigh(rows, tile, slopes.data());
      weigh(rows, tile, weights.data());
    });
  });
}

Vector row_variances(Precision& precision) {
  precision.invert();
  return precision.variances().rowwise().sum().cwiseMax(0);
}

}  // namespace

void move_to_nearest_normal(const Rows& rows, Modes& modes, const Density& density,
                            Workers& workers) {
  // The changes shrink several times over in a round, and these are the largest of any row.
  constexpr double kTolerance = 1e-3;
  constexpr int kMostRounds = 40;
  constexpr double kLongestStep = 2;  // in a log rate
  Vector variances = Vector::Zero(rows.size());
  Vector wanted = row_variances(modes.precision);
  for (int round = 0; round < kMostRounds; ++round) {
    // A larger variance h raises the curvature, which lowers h by up to h / 2 times as much. The
    // damping keeps that from swinging.
    const Eigen::ArrayXd damping = 1 + variances.cwiseMax(wanted).array() / 4;
    variances.array() += (wanted - variances).array() / damping;
    average_derivatives(rows, modes, density, variances, workers);
    if (!modes.refactor()) {
      modes.u.setConstant(NAN);
      return;
    }
    const Vector step = modes.precision.solve(modes.design.transposed(modes.slopes) - modes.u);
    modes.u += modes.design.capped(step, kLongestStep / modes.design.largest_loading);
    wanted = row_variances(modes.precision);
    const double moved = step.lpNorm<Eigen::Infinity>() * modes.design.largest_loading;
    if (std::max(moved, (wanted - variances).lpNorm<Eigen::Infinity>()) < kTolerance) return;
  }
}

void fill_normal_means(const Rows& rows, const Modes& modes, const std::vector<Matrix>& lambdas,
                       std::vector<ClusterMeans>& means) {
  const RandomDesign& design = modes.design;
  const Index groupings = std::ssize(lambdas), width = design.width();
  if (modes.u.hasNaN()) {
    for (ClusterMeans& unknown : means) unknown.constant.setConstant(NAN);
    return;
  }
  // For each level, the weighted sum over its rows of H^-1's columns at its own slots.
  std::vector<Matrix> sums;
  std::vector<Vector> weights;
  for (const Grouping& grouping : rows.groupings) {
    sums.push_back(Matrix::Zero(width, grouping.width() * grouping.levels));
    weights.push_back(Vector::Zero(grouping.levels));
  }
  modes.precision.for_row_covariances([&](Index row, const Matrix& covariance) {
    for (Index g = 0; g < groupings; ++g) {
      const Index level = rows.groupings[g].codes[row], q = lambdas[g].rows();
      sums[g].middleCols(q * level, q) +=
          rows.weight(row) * covariance.middleCols(design.first_slots[g], q);
      weights[g][level] += rows.weight(row);
    }
  });

  const auto is_finer = [&](Index g, Index other) {
    return std::pair(rows.groupings[g].levels, g) > std::pair(rows.groupings[other].levels, other);
  };
  for (Index g = 0; g < groupings; ++g) {
    const Index q = lambdas[g].rows();
    means[g].linear = lambdas[g].lazyProduct(design.by_level(modes.u, g));
    for (Index other = 0; other < groupings; ++other) {
      if (other != g && !is_finer(g, other)) continue;
      const Index size = lambdas[other].rows();
      const double share = other == g ? 0.5 : 1;
      Matrix half(size, q);
      for (Index level = 0; level < rows.groupings[g].levels; ++level) {
        if (weights[g][level] == 0) continue;
        const auto sum = sums[g].block(design.first_slots[other], q * level, size, q);
        half = share / weights[g][level] * lambdas[other].lazyProduct(sum);
        means[g].quadratic_of(level).middleRows(rows.first_effect(other), size) =
            half.lazyProduct(lambdas[g].transpose());
      }
    }
  }
}

}  // namespace countmix
