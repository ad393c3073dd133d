#include "many/moderated_fit.hpp"

namespace countmix {
namespace {

constexpr double kFitTolerance = 1e-9, kSlopeTolerance = 1e-5;
// The share by which a total is raised to find a slope. The covariance is nearly linear in it.
constexpr double kRaisedShare = 0.2;

// With the information L L' at the fit and K K' beside it, the covariance there is (K^-1 L)' K^-1 L
// in whitened coordinates.
std::optional<Form> uncertainty_piece(ResponseModel& model, const HeldFit& fit, Index k,
                                      const ModeratedVariance& own) {
  HeldFit raised = fit;
  raised.variances[k] += kRaisedShare * own.total;
  if (!model.refit(raised, kSlopeTolerance)) return std::nullopt;
  Matrix relative = fit.factor.triangularView<Eigen::Lower>();
  solve_lower(raised.factor, relative);
  Matrix change = relative.transpose() * relative;
  change.diagonal().array() -= 1;
  return Form{{}, change / (kRaisedShare * std::sqrt(own.df))};
}

// As a single fit's, but no variance is understated, so each stratum's units are its df.
Matrix moderated_strata(const ResponseModel& model, std::span<const ModeratedVariance> variances) {
  Matrix strata = Matrix::Constant(2, 1 + std::ssize(model.rows.groupings), INFINITY);
  auto own = variances.begin();
  if (model.family.has_parameter) strata.col(0).setConstant(own++->df);
  for (Index g = 0; g < std::ssize(model.rows.groupings); ++g) {
    for (Index effect = 0; effect < model.rows.groupings[g].width(); ++effect)
      strata.col(1 + g).setConstant(std::min(strata(0, 1 + g), own++->df));
  }
  return strata;
}

}  // namespace

std::optional<Estimate> moderated_fit(ResponseModel& model,
                                      std::span<const ModeratedVariance> variances) {
  Vector held(std::ssize(variances));
  for (Index k = 0; k < held.size(); ++k) held[k] = variances[k].variance;
  if (!held.allFinite()) return std::nullopt;
  HeldFit fit = model.start(held);
  if (!model.refit(fit, kFitTolerance)) return std::nullopt;

  Estimate estimate{};
  Reliability& reliability = estimate.reliability;
  reliability.corner = std::ssize(model.free);
  std::vector<Form>& pieces = reliability.ways.emplace_back();
  for (Index k = 0; k < held.size(); ++k) {
    std::optional<Form> piece = uncertainty_piece(model, fit, k, variances[k]);
    if (!piece) return std::nullopt;
    pieces.push_back(std::move(*piece));
  }

  const Prepared& prepared = *model.prepared;
  Matrix transposed_root = Matrix(prepared.to_user)(Eigen::all, model.free).transpose();
  solve_lower(fit.factor, transposed_root);
  estimate.status = prepared.separation ? Status::kSeparation : Status::kConverged;
  estimate.loglik = fit.loglik;
  estimate.theta = prepared.to_user * model.theta_of(fit);
  estimate.root = transposed_root.transpose().sparseView();
  estimate.standard_errors = transposed_root.colwise().norm();
  estimate.df = combination_degrees(reliability, estimate.root).df;
  estimate.strata = moderated_strata(model, variances);
  estimate.aliased = prepared.aliased;
  estimate.null_space = prepared.null_space;
  estimate.separation = prepared.separation;
  estimate.runaway = Flags::Zero(prepared.aliased.size());
  return estimate;
}

}  // namespace countmix
