"""What Python must know about each family. The mathematics is in cpp/families."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    name: str
    label: str
    variance: str
    """The variance of a count with mean m."""
    core: str
    """The core's family that is fitted."""
    symbol: str | None = None
    """What `variance` calls the dispersion, if there is one."""
    has_likelihood: bool = True

    @property
    def has_row_effect(self) -> bool:
        return self.name == "olre"

    @property
    def has_parameter(self) -> bool:
        """Whether the core estimates a parameter of the family's own."""
        return self.core != "poisson"


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "olre",
            "Poisson with a normal effect per row (OLRE)",
            "m + m^2 (exp(sd^2) - 1)",
            "olre",
        ),
        Family("poisson", "Poisson", "m", "poisson"),
        Family("quasipoisson", "Quasi-Poisson", "phi m", "poisson", "phi", has_likelihood=False),
        Family("nb2", "Negative binomial (NB2)", "m + alpha m^2", "nb2", "alpha"),
        Family("nb1", "Negative binomial (NB1)", "m (1 + alpha)", "nb1", "alpha"),
        Family("genpoisson", "Generalized Poisson", "m (1 + phi m)^2", "genpoisson", "phi"),
    )
}
