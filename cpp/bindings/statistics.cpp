// The distribution of a single row, at arrays of counts and predictors.
#include "bindings/bindings.hpp"
#include "statistics/cumulative.hpp"
#include "statistics/distribution.hpp"
#include "statistics/genpoisson_draws.hpp"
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

Predicted predicted(const Floats& y, const Floats& eta, const std::optional<Floats>& zeta) {
  if (y.size() != eta.size() || (zeta && zeta->size() != y.size()))
    throw py::value_error("the arrays differ in length");
  return {y.data(), eta.data(), zeta ? zeta->data() : nullptr, y.size()};
}

template <auto function>
auto at_predictors(const std::string& family, double phi, const Floats& y, const Floats& eta,
                   const std::optional<Floats>& zeta, int threads) {
  const Predicted rows = predicted(y, eta, zeta);
  return released(
      threads, [&](Workers& workers) { return function(find_family(family), phi, rows, workers); });
}

Matrix row_effects_of(double variance, const Floats& y, const Floats& eta,
                      const std::optional<Floats>& zeta, int threads) {
  const Predicted rows = predicted(y, eta, zeta);
  return released(threads, [&](Workers& workers) { return row_effects(variance, rows, workers); });
}

Vector genpoisson_counts(const Floats& means, double phi, std::uint64_t seed) {
  // Any other value would never be accepted.
  const auto usable = [](double value) { return value >= 0 && value < 1e30; };
  if (!usable(phi) || !std::all_of(means.data(), means.data() + means.size(), usable))
    throw py::value_error("a mean or the dispersion is out of range");
  return released(1, [&](Workers& workers) {
    return draw_genpoisson(means.data(), means.size(), phi, seed, workers);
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
  module.def("split_probabilities", &split_of, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
  module.def("row_deviances", &at_predictors<row_deviances>, "family"_a, "phi"_a, "y"_a, "eta"_a,
             "zeta"_a, "threads"_a);
  module.def("row_slopes", &at_predictors<row_slopes>, "family"_a, "phi"_a, "y"_a, "eta"_a,
             "zeta"_a, "threads"_a);
  module.def("row_effects", &row_effects_of, "variance"_a, "y"_a, "eta"_a, "zeta"_a, "threads"_a);
  module.def("draw_genpoisson", &genpoisson_counts, "means"_a, "phi"_a, "seed"_a);
  module.def("variance", &variance_of, "family"_a, "phi"_a, "mean"_a);
  module.def("log_pmf", &row_by_row<log_pmf>, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
  module.def("tails", &row_by_row<tails>, "family"_a, "phi"_a, "y"_a, "eta"_a, "threads"_a);
}

}  // namespace countmix
