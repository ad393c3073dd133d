#include "bindings/bindings.hpp"
#include "fitting/prepare.hpp"
#include "statistics/cumulative.hpp"
#include "statistics/influence.hpp"
#include "statistics/posterior.hpp"
#include "statistics/row_terms.hpp"

namespace countmix {
namespace {

Matrix split_of(const std::string& family, double phi, const Floats& y, const Floats& eta,
                int threads) {
  if (y.size() != eta.size()) throw py::value_error("the arrays differ in length");
  if (!std::all_of(y.data(), y.data() + y.size(), [](double count) { return count >= 0; }))
    throw py::value_error("counts cannot be negative");
  return released(threads, [&](Workers& workers) {
    return split_probabilities(find_family(family), phi, y.data(), eta.data(), y.size(), workers);
  });
}

template <auto function>
auto at_predictors(const std::string& family, double phi, const Floats& y, const Floats& eta,
                   const std::optional<Floats>& zeta, int threads) {
  if (y.size() != eta.size() || (zeta && zeta->size() != y.size()))
    throw py::value_error("the arrays differ in length");
  const Predicted rows{y.data(), eta.data(), zeta ? zeta->data() : nullptr, y.size()};
  return released(
      threads, [&](Workers& workers) { return function(find_family(family), phi, rows, workers); });
}

// Takes the user's theta to the core's.
Sparse core_order(const Rows& rows, const Settings& settings, const Vector& theta) {
  const Sparse order = user_order(rows, *settings.family);
  if (theta.size() != order.rows()) throw py::value_error("theta has the wrong length");
  return order.transpose();
}

std::vector<Matrix> draw_of(const Borrowing<Rows>& held, const Settings& settings,
                            const Vector& theta, std::uint64_t seed, int threads) {
  if (held.value.groupings.empty()) return {};
  const Vector point = core_order(held.value, settings, theta) * theta;
  return released(threads, [&](Workers& workers) {
    const Rows rows = held.value.in_cluster_order(workers);
    return draw_effects(rows, settings.row_model(rows), point, seed, workers);
  });
}

std::pair<Vector, Vector> influence_of(Borrowing<Rows> held, const Settings& settings,
                                       const Vector& theta, const Sparse& vectors,
                                       const Vector& signs, Index count_only,
                                       const std::optional<Array<Code>>& units, int threads) {
  Rows& rows = held.value;
  rows.clusters = held.borrow(units, rows.size());
  const Sparse to_core = core_order(rows, settings, theta);
  if (vectors.rows() != theta.size() || vectors.cols() != signs.size())
    throw py::value_error("the directions have the wrong shape");
  return released(threads, [&](Workers& workers) {
    const Order order = rows.cluster_order();
    Influence found =
        influence(order.empty() ? rows : rows.take(order, workers), settings, to_core * theta,
                  {product(to_core, vectors), signs, count_only}, workers);
    if (!order.empty() && !rows.clusters) {
      for (Vector* values : {&found.leverage, &found.distance}) (*values)(order) = Vector(*values);
    }
    return std::pair(std::move(found.leverage), std::move(found.distance));
  });
}

}  // namespace

void bind_diagnostics(py::module_& module) {
  using namespace py::literals;
  module.def("split_probabilities", &split_of, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
  module.def("row_deviances", &at_predictors<row_deviances>, "family"_a, "phi"_a, "y"_a, "eta"_a,
             "zeta"_a, "threads"_a);
  module.def("row_slopes", &at_predictors<row_slopes>, "family"_a, "phi"_a, "y"_a, "eta"_a,
             "zeta"_a, "threads"_a);
  module.def("draw_effects", &draw_of, "rows"_a, "settings"_a, "theta"_a, "seed"_a, "threads"_a);
  module.def("influence", &influence_of, "rows"_a, "settings"_a, "theta"_a, "directions"_a,
             "signs"_a, "count_only"_a, "units"_a, "threads"_a);
}

}  // namespace countmix
