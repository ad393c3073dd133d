"""Does quinoline cause mutations? Counts that vary more than a Poisson model allows.

The data are revertant colonies of TA98 Salmonella in an Ames test, on three plates at each of six
doses of quinoline (micrograms a plate). They come from Margolin, Kaplan and Zeiger (1981), Proc.
Natl Acad. Sci. USA 76, 3779-3783, as tabulated by Breslow (1984), Applied Statistics 33, 38-44.
"""

import pandas as pd

import countmix as cm

colonies_by_dose = {
    0: [15, 21, 29],
    10: [16, 18, 21],
    33: [16, 26, 33],
    100: [27, 41, 60],
    333: [33, 38, 41],
    1000: [20, 27, 42],
}
data = pd.DataFrame(
    [(dose, count) for dose, counts in colonies_by_dose.items() for count in counts],
    columns=["dose", "colonies"],
)
formula = "colonies ~ log(dose + 10)"

# Is a Poisson model good enough?
print(cm.overdispersion(formula, data), end="\n\n")

# Give each plate its own normal effect, integrated out exactly.
fit = cm.fit(formula, data)
print(fit.summary(), end="\n\n")

# The Poisson model finds much the same slope, but with too narrow an interval.
poisson = cm.fit(formula, data, family="poisson")
print(pd.concat({"row effect": fit.rate_ratios(), "Poisson": poisson.rate_ratios()}))
