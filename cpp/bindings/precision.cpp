// The solvers by themselves, for tests.
#include "bindings/bindings.hpp"
#include "effects/solver_choice.hpp"

namespace countmix {
namespace {

struct Algebra {
  bool iterative = false, positive = false;
  double log_determinant = NAN;
  Matrix solutions, variances, diagonal_blocks, covariances;
};

using GivenCurvatures = std::array<Vector, 3>;

void require_shapes(const RandomDesign& design, const std::vector<Matrix>& lambdas,
                    const std::vector<GivenCurvatures>& weights, const Matrix& right) {
  bool agree = lambdas.size() == design.first_slots.size() && right.rows() == design.size;
  for (Index g = 0; agree && g < std::ssize(lambdas); ++g) {
    const Index width = design.slots[design.first_slots[g]].stride;
    agree = lambdas[g].rows() == width && lambdas[g].cols() == width;
  }
  for (const GivenCurvatures& pairs : weights) {
    for (const Vector& pair : pairs) agree = agree && pair.size() == design.rows();
  }
  if (!agree) throw std::invalid_argument("the arrays do not suit the rows");
}

Algebra precision_algebra(const Rows& rows, const std::vector<Matrix>& lambdas,
                          const std::vector<GivenCurvatures>& weights, const Matrix& right,
                          double tolerance, Workers& workers) {
  if (rows.groupings.empty() || !rows.cluster_order().empty())
    throw std::invalid_argument("the rows are not in cluster order");
  RandomDesign design(rows, workers);
  Precision precision(design, workers);
  require_shapes(design, lambdas, weights, right);
  design.set_lambdas(lambdas);
  Algebra found;
  found.iterative = precision.is_iterative();
  for (const GivenCurvatures& pairs : weights) {
    found.positive = precision.factor({pairs});
    if (!found.positive) continue;
    precision.invert();
    found.log_determinant = precision.log_determinant();
    found.variances = precision.variances();
    found.solutions = precision.solve_columns(right, tolerance);
  }
  if (!found.positive) return found;
  found.diagonal_blocks = precision.diagonal_blocks();
  found.covariances.resize(design.width() * design.width(), design.rows());
  precision.for_row_covariances([&](Index row, const Matrix& covariance) {
    std::copy_n(covariance.data(), covariance.size(), found.covariances.col(row).data());
  });
  return found;
}

}  // namespace

void bind_precision(py::module_& module) {
  using namespace py::literals;
  py::class_<Algebra>(module, "Algebra", py::module_local())
      .def_readonly("iterative", &Algebra::iterative)
      .def_readonly("positive", &Algebra::positive)
      .def_readonly("log_determinant", &Algebra::log_determinant)
      .def_readonly("solutions", &Algebra::solutions)
      .def_readonly("variances", &Algebra::variances)
      .def_readonly("diagonal_blocks", &Algebra::diagonal_blocks)
      .def_readonly("covariances", &Algebra::covariances);
  module.def(
      "precision_algebra",
      [](const Borrowing<Rows>& rows, const std::vector<Matrix>& lambdas,
         const std::vector<GivenCurvatures>& weights, const Matrix& right, double tolerance,
         int threads) {
        return released(threads, [&](Workers& workers) {
          return precision_algebra(rows.value, lambdas, weights, right, tolerance, workers);
        });
      },
      "rows"_a, "lambdas"_a, "weights"_a, "right"_a, "tolerance"_a, "threads"_a);
  module.def(
      "force_solver",
      [](std::optional<bool> iterative) {
        if (!iterative) return force_solver(ForcedSolver::kNone);
        force_solver(*iterative ? ForcedSolver::kIterative : ForcedSolver::kDirect);
      },
      "iterative"_a);
}

}  // namespace countmix
