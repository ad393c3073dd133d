"""One part's coefficients with their covariance, for the methods that take a `component`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from countmix.arguments import check_choice
from countmix.formula.parts import Role
from countmix.model.coefficients import (
    Coefficients,
    dispersion_coefficients,
    dispersion_error,
    part_coefficients,
)
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Floats

ROLES = {role.label: role for role in Role}
ABSENT = {
    Role.ZERO: "zero part: it was fitted without zero_inflation or hurdle",
    Role.DISPERSION: "dispersion_params: it was fitted without a dispersion formula",
}


def read_component(component: str) -> Role:
    """The names are those of the column `component` in `tidy`."""
    check_choice("component", component, ROLES)
    return ROLES[component]


def absent_component(role: Role) -> ValueError:
    return ValueError(f"This model has no {ABSENT[role]}.")


@dataclass(frozen=True, eq=False)
class Component:
    role: Role
    coefficients: Coefficients
    root: csr_matrix[np.float64]
    """Times its transpose, it is the coefficients' covariance."""
    place: slice | None
    """In theta; None for dispersion="1", whose parameter the core fits on its own scale."""

    @classmethod
    def of(cls, fitted: Fitted, role: Role) -> Component:
        found, root = part_coefficients(fitted, role), fitted.estimates.root.tocsr()
        if role in fitted.layout.places:
            place = fitted.layout.places[role]
            return cls(role, found, root[place], place)
        if role not in fitted.encoding.other_formulas:
            raise absent_component(role)
        shared = fitted.shared_parameter
        names, values = dispersion_coefficients(fitted.encoding, found, shared)
        errors = np.array([dispersion_error(fitted)]) / shared  # the delta method for a log
        df = (
            None
            if fitted.estimates.df is None
            else np.atleast_1d(fitted.estimates.df[fitted.layout.family])
        )
        return cls(role, Coefficients(names, values, errors, df), csr_matrix(errors[:, None]), None)

    def covariance(self) -> Floats:
        covariance = (self.root @ self.root.T).toarray()
        unknown = np.isnan(self.coefficients.errors)
        covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance
