#include "statistics/sandwich.hpp"

#include <numeric>

#include "likelihoods/local_scores.hpp"

namespace countmix {
namespace {

Grouping cluster_grouping(const Rows& rows) {
  const Code* codes = rows.clusters.data();
  return {rows.clusters, *std::max_element(codes, codes + rows.size()) + 1, {}};
}

}  // namespace

Matrix score_products(const Rows& rows, const Layout& layout, const RowScores& scores,
                      Workers& workers) {
  Order order;
  std::vector<Index> starts;
  if (rows.clusters) {
    Grouping grouping = cluster_grouping(rows);
    order = sorted_by(grouping, rows.size());
    grouping.codes = grouping.codes.take(order, workers);
    starts = run_starts(grouping, rows.size());
  }
  const Index block_rows = std::max(kBlockRows, layout.size * layout.size / 16);
  const Blocks blocks =
      rows.clusters ? cluster_blocks(starts, block_rows) : row_blocks(rows.size(), block_rows);
  const Bordered total = sum_blocks(workers, blocks, [&](Range units) {
    Bordered part(layout.size, 0);
    LocalScores local(rows, layout);
    for (Index unit = units.begin; unit < units.end; ++unit) {
      local.reset(1);
      const Range members =
          rows.clusters ? Range{starts[unit], starts[unit + 1]} : Range{unit, unit + 1};
      for (Index k = members.begin; k < members.end; ++k) {
        const Index i = rows.clusters ? order[k] : k;
        local.add_row(i, 1, [&](Role role) { return &scores.slopes[role][i]; });
        for (Index j = 0; j < scores.loadings.cols(); ++j)
          local.add(layout.first_loading + j, 1, &scores.loadings(i, j));
      }
      // A repeated row's score holds its weight once, and so must the product.
      const double weight = rows.clusters ? 1 : 1 / rows.weight(unit);
      local.add_outer_product(weight, part);
    }
    return part;
  });
  return total.dense();
}

double count_clusters(const Rows& rows) {
  if (!rows.clusters) return rows.counts.total_weight;
  std::vector<double> seen(cluster_grouping(rows).levels);
  for (Index i = 0; i < rows.size(); ++i) seen[rows.clusters[i]] = 1;
  return std::reduce(seen.begin(), seen.end());
}

Matrix sandwich_root(const Sparse& root, const Matrix& meat) {
  const Matrix whitened = root.transpose() * (meat * root);
  // With fewer clusters than parameters the meat is singular, and has no Cholesky factor.
  Matrix factor = whitened;
  for (Index j = 0; j < root.cols(); ++j) factor(j, j) += root.col(j).nonZeros() == 0;
  if (cholesky(factor)) return root * Matrix(factor.triangularView<Eigen::Lower>());
  const Spectrum eigen = spectrum(whitened);
  return root * (eigen.vectors * eigen.values.cwiseMax(0).cwiseSqrt().asDiagonal());
}

}  // namespace countmix
