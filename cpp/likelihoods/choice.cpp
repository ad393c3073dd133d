#include "likelihoods/choice.hpp"

#include "likelihoods/fixed_nodes.hpp"
#include "likelihoods/independent.hpp"
#include "likelihoods/laplace.hpp"
#include "likelihoods/poisson_totals.hpp"

namespace countmix {

std::unique_ptr<Likelihood> make_likelihood(const Rows& rows, const Settings& settings,
                                            Workers& workers) {
  const RowModel model = settings.row_model(rows);
  const Index nodes = settings.group_nodes;
  if (rows.groupings.empty()) return std::make_unique<IndependentRows>(rows, model, workers);
  const Grouping& first = rows.groupings[0];
  const bool one_intercept =
      rows.groupings.size() == 1 && first.width() == 1 && !first.effects[0].values;
  if (one_intercept && !settings.family->has_parameter && !rows.inflated()) {
    return std::make_unique<PoissonTotals>(rows, model, nodes, workers);
  }
  if (nodes == 1) return std::make_unique<Laplace>(rows, model, workers);
  if (model.joint() || !Quadrature::allows(rows))
    throw std::invalid_argument("quadrature cannot integrate this model");
  if (nodes == 0 || settings.rough)
    return std::make_unique<Quadrature>(rows, model, NodeChoice{0, settings.rough}, workers);
  return std::make_unique<FixedNodes>(rows, model, nodes, workers);
}

}  // namespace countmix
