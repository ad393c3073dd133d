"""The parts of a model: a linear predictor for each role, and a wrapper that treats the zeros."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from countmix.arguments import shown
from countmix.errors import FormulaError

T = TypeVar("T")


class Role(IntEnum):
    """What a linear predictor sets. The numbers are the core's."""

    COUNT = 0
    """The log rate."""
    ZERO = 1
    """The logit of a structural zero, or of any zero under a hurdle."""
    DISPERSION = 2
    """The log of alpha, of phi or of the row effect's sd."""

    @property
    def label(self) -> str:
        return self.name.lower()

    def qualified(self, name: str) -> str:
        """A name that stays distinct beside the count part's, as "zero: site" is beside "site"."""
        return name if self is Role.COUNT else f"{self.label}: {name}"


def by_role(values: Mapping[Role, T]) -> list[T | None]:
    """As the core takes them."""
    return [values.get(role) for role in Role]


@dataclass(frozen=True)
class Wrapper:
    """How the zeros differ from the family's own."""

    name: str
    """The core's."""
    label: str
    argument: str
    """The argument of `fit` that asks for it."""
    has_zero_part: bool = False
    truncates: bool = False
    """The family's own zeros cannot occur, so only positive counts inform its parameters."""

    @property
    def is_plain(self) -> bool:
        return not (self.has_zero_part or self.truncates)

    @property
    def is_mixture(self) -> bool:
        """Whether a zero can come from either part."""
        return self.has_zero_part and not self.truncates

    @property
    def is_hurdle(self) -> bool:
        """Whether every zero comes from the zero part."""
        return self.has_zero_part and self.truncates

    @property
    def allows_zeros(self) -> bool:
        return self.has_zero_part or not self.truncates


PLAIN = Wrapper("none", "", "")
INFLATED = Wrapper("inflated", "zero-inflated", "zero_inflation", has_zero_part=True)
HURDLE = Wrapper("hurdle", "with a hurdle", "hurdle", has_zero_part=True, truncates=True)
TRUNCATED = Wrapper("truncated", "zero-truncated", "truncated", truncates=True)
WRAPPERS = {wrapper.name: wrapper for wrapper in (PLAIN, INFLATED, HURDLE, TRUNCATED)}


@dataclass(frozen=True, eq=False)
class TypedModel:
    """Each part's formula as it was typed, in the order of the roles."""

    texts: Mapping[Role, str]
    wrapper: Wrapper

    @classmethod
    def read(
        cls,
        formula: str,
        zero_inflation: Any = None,
        hurdle: Any = None,
        truncated: Any = False,
        dispersion: Any = None,
    ) -> TypedModel:
        """From the arguments of `fit`."""
        if not isinstance(truncated, bool | np.bool_):
            raise ValueError(f"truncated must be True or False, not {truncated!r}.")
        asked = {INFLATED: zero_inflation, HURDLE: hurdle, TRUNCATED: truncated or None}
        wrappers = [wrapper for wrapper, value in asked.items() if value is not None]
        if len(wrappers) > 1:
            raise FormulaError(
                f"{wrappers[0].argument} and {wrappers[1].argument} cannot be combined. Use "
                "zero_inflation if some zeros are extra to the family's, hurdle if every zero has "
                "a cause of its own, or truncated=True if zeros cannot be observed."
            )
        wrapper = wrappers[0] if wrappers else PLAIN
        texts: dict[Role, Any] = {Role.COUNT: formula}
        if wrapper.has_zero_part:
            texts[Role.ZERO] = asked[wrapper]
        if dispersion is not None:
            texts[Role.DISPERSION] = dispersion
        typed = cls(texts, wrapper)
        for role in typed.other_roles:
            if not isinstance(texts[role], str):
                fixed = " It is estimated, and cannot be fixed." * isinstance(texts[role], float)
                raise FormulaError(
                    f'{typed.argument(role)} is a right-hand side such as "1" or "x", not '
                    f"{shown(texts[role])}.{fixed}"
                )
        return typed

    @property
    def other_roles(self) -> list[Role]:
        """Those beside the count part."""
        return [role for role in self.texts if role is not Role.COUNT]

    def argument(self, role: Role) -> str:
        """The argument of `fit` that holds a part's formula."""
        return ("formula", self.wrapper.argument, "dispersion")[role]

    def without(self, role: Role) -> TypedModel:
        texts = {own: text for own, text in self.texts.items() if own is not role}
        return TypedModel(texts, PLAIN if role is Role.ZERO else self.wrapper)
