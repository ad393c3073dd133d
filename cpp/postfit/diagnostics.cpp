#include "postfit/diagnostics.hpp"

#include "postfit/effects.hpp"
#include "statistics/posterior.hpp"

namespace countmix {

RowStatistics row_statistics(FittedModel& model) {
  if (model.rows().size() == 0) return {};
  RowStatistics sums = row_statistics(model.rows(), model.row_model(), model.theta(),
                                      cluster_modes(model), model.workers());
  sums.worst_row = model.given_place(sums.worst_row);
  return sums;
}

Influence influence(FittedModel& model, Directions directions, const Column<Code>& units,
                    Index count) {
  Rows rows = model.sorted_rows();
  rows.clusters = model.for_sorted_rows(units);
  directions.vectors = product(model.from_user(), directions.vectors);
  Influence found = influence(rows, model.settings(), model.theta(), directions, model.workers());
  for (Vector* values : {&found.leverage, &found.distance}) {
    if (units) {
      values->conservativeResizeLike(Vector::Zero(count));
    } else {
      *values = model.in_given_order(*values);
    }
  }
  return found;
}

std::vector<Matrix> draw_effects(FittedModel& model, const Vector& theta, std::uint64_t seed) {
  const Rows& rows = model.sorted_rows();
  if (rows.groupings.empty()) return {};
  const RowModel exact = model.settings().exact().row_model(rows);
  return draw_effects(rows, exact, theta, seed, model.workers());
}

double loglik_under(FittedModel& model, const Family& family, double phi) {
  const Rows& rows = model.sorted_rows();
  if (rows.size() == 0) return 0;
  Settings settings = model.settings();
  settings.family = &family;
  const Layout layout(rows, family);
  const Index coefficients = layout.phi >= 0 ? layout.phi : layout.first_loading;
  const Index loadings = std::ssize(layout.loadings);
  Vector theta(layout.size);
  theta.head(coefficients) = model.theta().head(coefficients);
  theta.tail(loadings) = model.theta().tail(loadings);
  if (layout.phi >= 0) theta[layout.phi] = phi;
  return make_likelihood(rows, settings, model.workers())->value(theta);
}

}  // namespace countmix
