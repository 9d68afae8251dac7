"""All the cells that some factors can form, whether or not the data fill them."""

from collections.abc import Mapping, Sequence

import numpy as np

from estimable.core.arrays import Ints
from estimable.core.factor import Factor
from estimable.design.predictors import Categorical, cell_index

Slots = Mapping[Categorical, Ints]


def all_cells(factors: Sequence[Categorical]) -> dict[Categorical, Ints]:
    """Each factor's slot in each cell, the first slowest. Parents must be among the factors."""
    if not factors:
        return {}
    grid = np.indices([factor.size for factor in factors]).reshape(len(factors), -1)
    slots = dict(zip(factors, grid, strict=True))
    for factor in factors:
        if factor.nesting:
            exists = levels_of(factor, slots).codes >= 0
            slots = {other: slot[exists] for other, slot in slots.items()}
    return slots


def levels_of(factor: Categorical, slots: Slots) -> Factor:
    if factor.nesting is None:
        return Factor(slots[factor], factor.levels)
    family = cell_index(factor.parents, [slots[parent] for parent in factor.parents])
    return Factor(factor.nesting.members[family, slots[factor]], factor.levels)
