#include "postfit/cluster_means.hpp"

#include "likelihoods/choice.hpp"
#include "likelihoods/quadrature.hpp"
#include "postfit/exact_means.hpp"
#include "postfit/variational_means.hpp"

namespace countmix {
namespace {

// A cluster without rows keeps its prior, for which log E exp(z'b) = z' Lambda Lambda' z / 2.
std::vector<ClusterMeans> prior_means(const std::vector<Matrix>& lambdas, const Rows& rows) {
  std::vector<ClusterMeans> all;
  const Index effects = rows.first_effect(std::ssize(lambdas));
  for (const Matrix& lambda : lambdas) {
    const Index g = std::ssize(all), q = lambda.rows(), levels = rows.groupings[g].levels;
    Matrix quadratic = Matrix::Zero(effects, q);
    quadratic.middleRows(rows.first_effect(g), q) = 0.5 * lambda.lazyProduct(lambda.transpose());
    all.push_back(
        {Vector::Zero(levels), Matrix::Zero(q, levels), quadratic.reshaped().replicate(1, levels)});
  }
  return all;
}

bool has_exact_means(const Rows& rows) {
  const bool intercepts = std::ranges::all_of(rows.groupings, &Grouping::is_intercept);
  return Quadrature::allows(rows) && (rows.groupings.size() == 1 || intercepts);
}

}  // namespace

std::vector<ClusterMeans> find_cluster_means(const Rows& rows, const Settings& settings,
                                             const Vector& theta, Workers& workers) {
  const Layout layout(rows, *settings.family);
  const std::vector<Matrix> lambdas = layout.lambdas(theta, rows);
  std::vector<ClusterMeans> means = prior_means(lambdas, rows);
  if (rows.groupings.empty() || rows.size() == 0) return means;
  const auto density = settings.exact().row_model(rows).at(layout.phi_of(theta));
  Modes modes(rows, settings.row_model(rows), workers);
  if (!modes.search(theta, *density, Modes::Accuracy::kRough)) {
    for (ClusterMeans& unknown : means) unknown.constant.setConstant(NAN);
  } else if (has_exact_means(rows)) {
    fill_exact_means(rows, modes, *density, lambdas, means, workers);
  } else {
    move_to_nearest_normal(rows, modes, *density, workers);
    fill_normal_means(rows, modes, lambdas, means);
  }
  return means;
}

Vector expected_slopes(const Rows& rows, const Settings& settings, const Vector& theta,
                       Workers& workers) {
  const Settings exact = settings.exact();
  if (rows.size() == 0) return {};
  if (rows.groupings.empty() || Quadrature::allows(rows))
    return make_likelihood(rows, exact, workers)->row_scores(theta).slopes[kCount];
  const auto density = exact.row_model(rows).at(Layout(rows, *settings.family).phi_of(theta));
  Modes modes(rows, settings.row_model(rows), workers);
  if (!modes.search(theta, *density, Modes::Accuracy::kRough))
    return Vector::Constant(rows.size(), NAN);
  move_to_nearest_normal(rows, modes, *density, workers);
  return modes.slopes[kCount];
}

void add_log_means(const std::vector<Grouping>& groupings,
                   const std::vector<ClusterMeansView>& means, Range tile, double* out) {
  for (Index row = tile.begin; row < tile.end; ++row) {
    double z[kMaxEffects];
    Index effects = 0;
    for (const Grouping& grouping : groupings) {
      for (const Effect& effect : grouping.effects)
        z[effects++] = grouping.codes[row] < 0 ? 0 : effect.at(row);
    }
    const double* own_z = z;
    for (Index g = 0; g < std::ssize(means); own_z += groupings[g++].width()) {
      const Code level = groupings[g].codes[row];
      if (level < 0) continue;
      double total = means[g].constant[level];
      const Index q = groupings[g].width();
      for (Index a = 0; a < q; ++a) {
        const Index place = q * level + a;
        double slope = means[g].linear[place];
        for (Index b = 0; b < effects; ++b) slope += means[g].quadratic[place * effects + b] * z[b];
        total += own_z[a] * slope;
      }
      out[row - tile.begin] += total;
    }
  }
}

Vector weighted_rates(const Rows& rows, const Vector& theta, const std::vector<ClusterMeans>& means,
                      Workers& workers) {
  std::vector<ClusterMeansView> views;
  for (const ClusterMeans& own : means) views.push_back(own.view());
  Vector rates(rows.size());
  for_blocks(workers, row_blocks(rows.size()), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_tile(rows, tile, theta, batch);
      if (!means.empty()) add_log_means(rows.groupings, views, tile, batch.eta);
      for (Index i = 0; i < tile.size(); i += kLanes) {
        Pack rate = bounded_mean(load(batch.eta + i));
        if (rows.find(kZero)) rate *= logistic(load(batch.zeta + i)).q;
        store(batch.value + i, rate);
      }
      weigh(rows, tile, batch.value);
      std::copy_n(batch.value, tile.size(), &rates[tile.begin]);
    });
  });
  return rates;
}

}  // namespace countmix
