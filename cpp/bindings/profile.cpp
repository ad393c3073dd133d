#include "fitting/profile.hpp"

#include "bindings/bindings.hpp"

namespace countmix {
namespace {

using HeldProfile = Borrowing<Profile>;

HeldProfile make_profile(const Borrowing<Rows>& rows, const Settings& settings, int threads) {
  return {
      released(threads, [&](Workers& workers) { return Profile(rows.value, settings, workers); }),
      rows.owners};
}

std::tuple<double, double, Vector, bool> toward(const HeldProfile& held, const Matrix& map,
                                                bool is_length, double target, double stiffness,
                                                const std::optional<Vector>& start, int threads) {
  const Profile& profile = held.value;
  const Vector from = start.value_or(profile.summit());
  if (map.rows() == 0 || map.cols() != profile.user_size() ||
      from.size() != profile.summit().size())
    throw py::value_error("the map or the start has the wrong size");
  const ProfilePoint point = released(threads, [&](Workers& workers) {
    return profile.toward({map, is_length}, target, stiffness, from, workers);
  });
  return {point.value, profile.loglik() - point.loglik, point.state, point.converged};
}

}  // namespace

void bind_profile(py::module_& module) {
  using namespace py::literals;
  py::class_<HeldProfile>(module, "Profile", py::module_local())
      .def(py::init(&make_profile), "rows"_a, "settings"_a, "threads"_a)
      .def("toward", &toward, "map"_a, "is_length"_a, "target"_a, "stiffness"_a, "start"_a,
           "threads"_a);
}

}  // namespace countmix
