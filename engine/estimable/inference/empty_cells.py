"""Combinations of crossed factors that the model has a parameter for, but the data no row."""

from math import prod

import numpy as np

from estimable.core.context import Context
from estimable.core.errors import listing, quote
from estimable.core.factor import joined_names
from estimable.design.grid import all_cells, levels_of
from estimable.design.predictors import cell_index
from estimable.models.fit import Fit


def note_empty_cells(fit: Fit, context: Context) -> None:
    if fit.structure.is_full_rank:
        return
    crossings = dict.fromkeys(term.factors for term in fit.design.terms if len(term.bases) > 1)
    for factors in crossings:
        if any(set(factors) < set(larger) for larger in crossings):
            continue
        observed = np.zeros(prod(factor.size for factor in factors), dtype=bool)
        observed[cell_index(factors, [f.read(fit.model.cell_frame) for f in factors])] = True
        slots = all_cells(factors)
        empty = ~observed[cell_index(factors, list(slots.values()))]
        if empty.any():
            names = joined_names(levels_of(f, slots).take(np.flatnonzero(empty)) for f in factors)
            context.note(
                "empty_cells",
                f"{quote(':'.join(factor.name for factor in factors))} has no rows in "
                f"{listing(names, most=20)}. Tests use only the comparisons that the filled cells "
                "allow.",
            )
