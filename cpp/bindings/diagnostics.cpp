// Calculations on a model's rows at a given theta.
#include "bindings/core_order.hpp"
#include "statistics/effect_variances.hpp"
#include "statistics/influence.hpp"
#include "statistics/posterior.hpp"
#include "statistics/row_statistics.hpp"

namespace countmix {
namespace {

RowStatistics statistics_of(const Borrowing<Rows>& held, const Settings& settings,
                            const Vector& theta, const std::vector<Matrix>& modes, int threads) {
  const auto fits = [](const Matrix& b, const Grouping& grouping) {
    return b.rows() == grouping.width() && b.cols() == grouping.levels;
  };
  if (!std::ranges::equal(modes, held.value.groupings, fits))
    throw py::value_error("the modes have the wrong shape");
  const Vector point = core_order(held.value, settings, theta) * theta;
  return released(threads, [&](Workers& workers) {
    return row_statistics(held.value, *settings.family, point, modes, workers);
  });
}

Vector variances_of(const Borrowing<Rows>& held, const Settings& settings, const Vector& theta,
                    int threads) {
  if (held.value.groupings.empty()) throw py::value_error("there are no groupings");
  const Vector point = core_order(held.value, settings, theta) * theta;
  return released(threads, [&](Workers& workers) {
    return effect_variances(held.value, settings, point, workers);
  });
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
  py::class_<RowStatistics>(module, "RowStatistics", py::module_local())
      .def_readonly("pearson_chi2", &RowStatistics::pearson_chi2)
      .def_readonly("deviance", &RowStatistics::deviance)
      .def_readonly("score_numerator", &RowStatistics::score_numerator)
      .def_readonly("score_variance", &RowStatistics::score_variance)
      .def_readonly("fitted_total", &RowStatistics::fitted_total)
      .def_readonly("worst_row", &RowStatistics::worst_row)
      .def_readonly("worst_chi2", &RowStatistics::worst_chi2);
  module.def("row_statistics", &statistics_of, "rows"_a, "settings"_a, "theta"_a, "modes"_a,
             "threads"_a);
  module.def("effect_variances", &variances_of, "rows"_a, "settings"_a, "theta"_a, "threads"_a);
  module.def("draw_effects", &draw_of, "rows"_a, "settings"_a, "theta"_a, "seed"_a, "threads"_a);
  module.def("influence", &influence_of, "rows"_a, "settings"_a, "theta"_a, "directions"_a,
             "signs"_a, "count_only"_a, "units"_a, "threads"_a);
}

}  // namespace countmix
