#include "fit/fit.hpp"

#include "search/runaway.hpp"
#include "search/search.hpp"
#include "statistics/sandwich.hpp"

namespace countmix {
namespace {

// Rounding beyond this, in the log-likelihood, leaves no digits in the standard errors. It takes
// clusters whose counts are around 1e12, and vary no more than Poisson counts.
constexpr double kMostNoise = 0.02;

// Places a solution's parameters in the full model's theta, with each column of Lambda turned so
// that its diagonal entry is not negative.
Sparse placement(const Solution& solution, Index full_size) {
  const Layout layout = solution.problem.layout();
  Entries entries;
  for (Index j = 0; j < layout.size; ++j) {
    double sign = 1;
    if (j >= layout.first_loading) {
      const Loading& own = layout.loadings[j - layout.first_loading];
      const auto diagonal = std::ranges::find_if(layout.loadings, [&](const Loading& other) {
        return other.grouping == own.grouping && other.row == own.column &&
               other.column == own.column;
      });
      if (solution.maximum.theta[layout.first_loading + (diagonal - layout.loadings.begin())] < 0)
        sign = -1;
    }
    entries.emplace_back(solution.problem.places[j], j, sign);
  }
  return sparse_from(full_size, layout.size, entries);
}

Vector row_norms(const Sparse& matrix) {
  return (matrix.cwiseAbs2() * Vector::Ones(matrix.cols())).cwiseSqrt();
}

Sparse robust_root(const Solution& solution, const Sparse& root, double clusters,
                   Workers& workers) {
  const Problem& problem = solution.problem;
  if (const auto& whole = problem.whole) {
    const Query query = whole->query(problem, solution.maximum.theta);
    return sandwich_root(root, whole->score_products(query)).sparseView();
  }
  const RowScores scores =
      make_likelihood(problem.rows, problem.settings, workers)->row_scores(solution.maximum.theta);
  const Matrix meat = score_products(problem.rows, problem.layout(), scores, workers);
  return sandwich_root(root, meat * (clusters / (clusters - 1))).sparseView();
}

}  // namespace

Estimate fit(const Rows& rows, const Settings& settings, bool robust, Workers& workers,
             std::optional<Whole> whole, std::vector<Vector> hints) {
  Prepared prepared = prepare(rows, settings, workers);
  if (whole) {
    whole->mixes = prepared.mixes;
    prepared.problem.whole = std::make_shared<const Whole>(std::move(*whole));
  }
  for (Vector& hint : hints) hint = prepared.working(hint);
  const Solution solution = search(prepared.problem, workers, hints);
  const Maximum& maximum = solution.maximum;
  const Sparse placed = placement(solution, prepared.to_user.cols());
  const Sparse to_user = product(prepared.to_user, placed);
  const Sparse working_root = BorderedFactor(-maximum.sums.hessian, solution.held).inverse_root();
  const Sparse model_root = product(to_user, working_root);
  Sparse root = model_root;
  const bool huge_means = means_ran_off(solution, workers);
  const Runaways runaways =
      find_runaways(rows, to_user, row_norms(root), solution, huge_means, workers);
  if (robust)
    root = product(to_user, robust_root(solution, working_root, count_clusters(rows), workers));

  const bool ended_well =
      (maximum.converged && solution.noise < kMostNoise) || effects_ran_off(solution);
  const bool on_boundary =
      (!solution.held).count() < (!prepared.problem.held).count() || runaways.flags.any();
  const Status status = !ended_well ? Status::kNotConverged
                        : prepared.separation || runaways.separate || huge_means
                            ? Status::kSeparation
                        : on_boundary ? Status::kBoundary
                                      : Status::kConverged;
  Vector theta = placed * maximum.theta;
  ByRole<bool> vanished{};
  for (const Role role : prepared.problem.vanishing_roles()) {
    vanished[role] = !solution.problem.rows.find(role);
    if (vanished[role]) theta = prepared.problem.with_size(theta, role, kVanishedSize);
  }
  return {.status = status,
          .loglik = maximum.sums.value,
          .theta = prepared.to_user * theta,
          .root = root,
          .model_root = robust ? model_root : Sparse(),
          .standard_errors = row_norms(root),
          .aliased = prepared.aliased,
          .null_space = prepared.null_space,
          .separation = std::move(prepared.separation),
          .vanished = vanished,
          .runaway = runaways.flags,
          .floored = solution.problem.settings.floored,
          .iterations = maximum.iterations,
          .decrement = maximum.decrement};
}

}  // namespace countmix
