#include "statistics/row_terms.hpp"

#include <numeric>

#include "families/joint_laplace.hpp"
#include "families/row_model.hpp"
#include "statistics/distribution.hpp"
#include "statistics/row_statistics.hpp"

namespace countmix {
namespace {

// Calls visit(tile, batch) with each tile's rows evaluated.
template <class Visit>
void for_evaluated(const Density& density, const Predicted& rows, Depth depth, Workers& workers,
                   const Visit& visit) {
  for_blocks(workers, row_blocks(rows.count), [&](Range block) {
    RowBatch batch(kTile);
    for_tiles(block, [&](Range tile) {
      load_counts(rows.y + tile.begin, tile.size(), batch);
      for (Index i = 0; i < tile.size(); ++i) {
        batch.eta[i] = std::max(rows.eta[tile.begin + i], kLowestEta);
        if (rows.zeta)
          batch.zeta[i] = std::clamp(rows.zeta[tile.begin + i], -kLargestZeta, kLargestZeta);
      }
      density.evaluate(batch, tile.size(), depth);
      visit(tile, batch);
    });
  });
}

}  // namespace

Vector row_deviances(const Family& family, double phi, const Predicted& rows, Workers& workers) {
  const auto counts = family.density(phi), whole = RowModel{&family, 0, !!rows.zeta}.at(phi);
  RowBatch small(kTile);
  double values[kTile];
  std::iota(values, values + kTile, 0.0);
  load_counts(values, kTile, small);
  saturate(*counts, small, kTile);
  Vector out(rows.count);
  for_evaluated(*whole, rows, Depth::kValue, workers, [&](Range tile, RowBatch& batch) {
    const Index count = tile.size();
    double* lost = &out[tile.begin];
    bool tabled = true;
    for (Index i = 0; i < count; ++i) {
      lost[i] = -batch.value[i];
      // No mean can win back the log(1 - pi) that a positive count pays.
      if (rows.zeta && batch.y[i] > 0) lost[i] -= std::log1p(std::exp(batch.zeta[i]));
      tabled &= batch.y[i] < kTile && batch.y[i] == std::floor(batch.y[i]);
    }
    if (!tabled) saturate(*counts, batch, count);
    for (Index i = 0; i < count; ++i) {
      const double best = tabled ? small.value[static_cast<Index>(batch.y[i])] : batch.value[i];
      lost[i] = 2 * std::max(lost[i] + best, 0.0);
    }
  });
  return out;
}

Matrix row_slopes(const Family& family, double phi, const Predicted& rows, Workers& workers) {
  const auto density = RowModel{&family, 0, !!rows.zeta}.at(phi);
  Matrix out = Matrix::Zero(rows.count, 3);
  for_evaluated(*density, rows, Depth::kHessian, workers, [&](Range tile, RowBatch& batch) {
    std::copy_n(batch.e, tile.size(), &out(tile.begin, 0));
    if (rows.zeta) std::copy_n(batch.z, tile.size(), &out(tile.begin, 2));
    if (!family.has_parameter) return;
    for (Index i = 0; i < tile.size(); i += kLanes)
      store(batch.p + i, load(batch.p + i) + density->count_terms(load(batch.y + i)).p);
    std::copy_n(batch.p, tile.size(), &out(tile.begin, 1));
  });
  return out;
}

// At the peak over the effect, the slope in eta is mode / v and the curvature is (P - v) / v^2, for
// the posterior variance P.
Matrix row_effects(double v, const Predicted& rows, Workers& workers) {
  const auto at_peak = joint_laplace_row(v, !!rows.zeta, false);
  Matrix out(rows.count, 2);
  for_evaluated(*at_peak, rows, Depth::kMode, workers, [&](Range tile, RowBatch& batch) {
    for (Index i = 0; i < tile.size(); ++i) {
      out(tile.begin + i, 0) = v * batch.e[i];
      out(tile.begin + i, 1) = std::max(v + v * v * batch.ee[i], 0.0);
    }
  });
  return out;
}

}  // namespace countmix
