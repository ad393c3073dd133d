#include "many/many.hpp"

#include "bindings/errors.hpp"

namespace countmix {
namespace {

using Compressed = std::pair<Array<std::int64_t>, Array<Code>>;  // starts and rows

void require_compressed(const Compressed& sparse, Index count, Index entries, Index size) {
  const std::int64_t* starts = sparse.first.data();
  const Code* rows = sparse.second.data();
  if (sparse.first.size() != count + 1 || sparse.second.size() != entries || starts[0] < 0 ||
      starts[count] > entries || !std::is_sorted(starts, starts + count + 1) ||
      std::any_of(rows, rows + entries, [&](Code row) { return row < 0 || row >= size; })) {
    throw py::value_error("the sparse counts are malformed");
  }
}

py::dict fit_responses(Borrowing<Rows> held, const Settings& settings, Index count,
                       const Floats& values, const std::optional<Compressed>& sparse,
                       const std::optional<Floats>& offsets, int threads,
                       const HeldErrorOptions& errors, bool statistics,
                       const py::object& progress) {
  using namespace py::literals;
  const Index size = held.value.size();
  if (count < 0 || (!sparse && values.size() != count * size))
    throw py::value_error("the arrays differ in length");
  if (sparse) require_compressed(*sparse, count, values.size(), size);
  held.value = errors.applied_to(held.value);
  const Responses responses{count, values.data(), sparse ? sparse->first.data() : nullptr,
                            sparse ? sparse->second.data() : nullptr,
                            held.borrow(offsets, count * size).data()};
  const Refits found = released(
      threads,
      [&](Workers& workers) {
        return fit_many(held.value, responses, settings, errors.value, statistics, workers);
      },
      progress);
  const auto by_response = []<class Columns>(const Columns& columns) {
    return Array<typename Columns::Scalar>({columns.cols(), columns.rows()}, columns.data());
  };
  const auto flat = []<class Values>(const Values& each) {
    return Array<typename Values::Scalar>(each.size(), each.data());
  };
  return py::dict(
      "status"_a = flat(found.status), "loglik"_a = flat(found.loglik), "nobs"_a = flat(found.nobs),
      "theta"_a = by_response(found.theta),
      "standard_errors"_a = by_response(found.standard_errors), "df"_a = by_response(found.df),
      "strata"_a = by_response(found.strata), "direction"_a = by_response(found.direction),
      "aliased"_a = by_response(found.aliased), "runaway"_a = by_response(found.runaway),
      "unbounded"_a = by_response(found.unbounded), "vanished"_a = by_response(found.vanished),
      "floored"_a = flat(found.floored), "sd_errors"_a = flat(found.sd_errors),
      "clusters"_a = flat(found.clusters), "pearson_chi2"_a = flat(found.pearson_chi2),
      "deviance"_a = flat(found.deviance), "score_numerator"_a = flat(found.score_numerator),
      "score_variance"_a = flat(found.score_variance));
}

}  // namespace

void bind_many(py::module_& module) {
  using namespace py::literals;
  module.def("fit_many", &fit_responses, "rows"_a, "settings"_a, "count"_a, "values"_a, "sparse"_a,
             "offsets"_a, "threads"_a, "errors"_a, "statistics"_a, "progress"_a);
}

}  // namespace countmix
