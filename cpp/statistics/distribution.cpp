#include "statistics/distribution.hpp"

namespace countmix {
namespace {

struct Tail {
  double probability;
  bool upper;
};

// P(Y > y) has the slope (y + 1) P(Y = y + 1) in eta, which is log-concave. Integrating that from
// eta away from its mode gives one of the tails with full relative accuracy.
Tail tail(const Density& density, double y, double eta, RowBatch& batch) {
  const PanelRule& rule = panel_rule();
  std::fill_n(batch.y, kPanelNodes, y + 1);
  std::fill_n(batch.log_y, kPanelNodes, std::log(y + 1));
  std::fill_n(batch.eta, kLanes, eta);
  density.evaluate(batch, 1, Depth::kMode);
  const double start = batch.value[0], side = batch.e[0] > 0 ? -1 : 1;
  double total = 0, travelled = 0;
  for (Index panel = 0, last = 0; panel < 200; ++panel, last = kPanelNodes - 1) {
    const double width = std::min({6 / std::abs(batch.e[last]),
                                   2 / std::sqrt(std::abs(batch.ee[last])), 1.5 + travelled / 2});
    for (Index k = 0; k < kPanelNodes; ++k)
      batch.eta[k] = eta + side * (travelled + width * rule.nodes[k]);
    density.evaluate(batch, kPanelNodes, Depth::kMode);
    for (Index k = 0; k < kPanelNodes; k += kLanes) {
      total += width * sum(load(&rule.weights[k]) * exp(load(batch.value + k) - start));
    }
    travelled += width;
    if (!(batch.value[kPanelNodes - 1] - start > -32) || start < -1000) break;
  }
  const double scale = (y + 1) * std::exp(start + count_only_terms(density, splat(y + 1))[0]);
  return {scale > 0 ? scale * total : 0, side < 0};
}

}  // namespace

// From the eigenvectors of its Jacobi matrix. It is never freed, for the reason in rules.cpp.
const PanelRule& panel_rule() {
  static const PanelRule* const rule = [] {
    Matrix jacobi = Matrix::Zero(kPanelNodes, kPanelNodes);
    for (Index k = 1; k < kPanelNodes; ++k) jacobi(k, k - 1) = 1 / std::sqrt(4 - std::pow(k, -2));
    const Spectrum eigen = spectrum(jacobi);
    return new PanelRule{(eigen.values.array() + 1) / 2, eigen.vectors.row(0).cwiseAbs2()};
  }();
  return *rule;
}

void load_counts(const double* y, Index count, RowBatch& batch) {
  std::copy_n(y, count, batch.y);
  batch.pad(count);
  for (Index i = 0; i < count; i += kLanes) {
    const Pack value = load(batch.y + i);
    store(batch.log_y + i, log(select(value > 0.0, value, splat(1))));
  }
}

std::pair<Vector, Vector> tails(const Density& density, const double* y, const double* eta,
                                Index count, Workers& workers) {
  Vector lower(count), upper(count);
  for_blocks(workers, row_blocks(count, kTile), [&](Range block) {
    RowBatch batch(kPanelNodes);
    for (Index i = block.begin; i < block.end; ++i) {
      const Tail found = tail(density, y[i], eta[i], batch);
      (found.upper ? upper : lower)[i] = found.probability;
      (found.upper ? lower : upper)[i] = 1 - found.probability;
    }
  });
  return {std::move(lower), std::move(upper)};
}

}  // namespace countmix
