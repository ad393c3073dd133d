#include "bindings/bindings.hpp"
#include "statistics/distribution.hpp"
#include "statistics/row_statistics.hpp"

namespace countmix {
namespace {

RowStatistics statistics_of(const Borrowing<Rows>& rows, const std::string& family, double phi,
                            const Floats& eta, const std::optional<Floats>& zeta, int threads) {
  const Index size = rows.value.size();
  if (eta.size() != size || (zeta && zeta->size() != size))
    throw py::value_error("the arrays differ in length");
  return released(threads, [&](Workers& workers) {
    return row_statistics(rows.value, find_family(family), phi, eta.data(),
                          zeta ? zeta->data() : nullptr, workers);
  });
}

Vector variance_of(const std::string& name, double phi, const Floats& mean) {
  const Family& family = find_family(name);
  const Index size = mean.size();
  Vector out(padded(size));
  for (Index i = 0; i < size; i += kLanes)
    store(&out[i], family.variance(load_some(mean.data() + i, size - i), phi));
  out.conservativeResize(size);
  return out;
}

template <auto function>
auto row_by_row(const std::string& family, double phi, const Floats& y, const Floats& eta,
                int threads) {
  if (y.size() != eta.size()) throw py::value_error("the arrays differ in length");
  return released(threads, [&](Workers& workers) {
    return function(*find_family(family).density(phi), y.data(), eta.data(), y.size(), workers);
  });
}

}  // namespace

void bind_statistics(py::module_& module) {
  using namespace py::literals;
  py::class_<RowStatistics>(module, "RowStatistics", py::module_local())
      .def_readonly("pearson_chi2", &RowStatistics::pearson_chi2)
      .def_readonly("deviance", &RowStatistics::deviance)
      .def_readonly("score_numerator", &RowStatistics::score_numerator)
      .def_readonly("score_variance", &RowStatistics::score_variance)
      .def_readonly("fitted_total", &RowStatistics::fitted_total)
      .def_readonly("worst_row", &RowStatistics::worst_row)
      .def_readonly("worst_chi2", &RowStatistics::worst_chi2);
  module.def("row_statistics", &statistics_of, "rows"_a, "family"_a, "phi"_a, "eta"_a, "zeta"_a,
             "threads"_a);
  module.def("variance", &variance_of, "family"_a, "phi"_a, "mean"_a);
  module.def("log_pmf", &row_by_row<log_pmf>, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
  module.def("tails", &row_by_row<tails>, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
}

}  // namespace countmix
