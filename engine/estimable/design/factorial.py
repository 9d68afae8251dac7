"""The form without a formula: factors, covariates and nesting, turned into terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from estimable.core import limits
from estimable.core.errors import Refusal, listing, quote, suggestion
from estimable.design.formula import Formula, RandomClause, Variable
from estimable.design.options import DEFAULT_OPTIONS, FactorOptions


def ancestry(factors: Mapping[str, FactorOptions]) -> dict[str, tuple[str, ...]]:
    """Each factor's parents and theirs, outermost first."""
    parents = {name: options.nested_in for name, options in factors.items()}
    for name, named in parents.items():
        for parent in named:
            if parent not in factors:
                raise Refusal(
                    "invalid_request",
                    f"{quote(name)} is nested in {quote(parent)}, which is not in `factors`. "
                    f"{suggestion(parent, factors)}",
                    "/factors",
                )
    if not any(parents.values()):
        return dict.fromkeys(factors, ())
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        detail = f"The nesting goes round in a circle: {listing(error.args[1])}. Remove one link."
        raise Refusal("invalid_request", detail, "/factors") from None
    found: dict[str, tuple[str, ...]] = {}
    for name in order:
        found[name] = tuple(dict.fromkeys(a for p in parents[name] for a in (*found[p], p)))
    return found


def factorial_formula(
    factors: Mapping[str, FactorOptions],
    covariates: Sequence[str],
    terms: Sequence[Sequence[str]] | None,
    subject: str | None = None,
    within: Sequence[str] = (),
) -> Formula:
    if subject is not None:
        between = {name: o for name, o in factors.items() if name != subject and name not in within}
        repeated = {name: factors.get(name, DEFAULT_OPTIONS) for name in within}
        parents = dict.fromkeys([*between, *factors.get(subject, DEFAULT_OPTIONS).nested_in])
        nested = {subject: FactorOptions(random=True, nested_in=list(parents))}
        fixed_part = _formula_of(between | repeated, covariates, terms)
        whole = _formula_of(between | nested | repeated, (), None)
        return replace(fixed_part, random=whole.random)
    formula = _formula_of(factors, covariates, terms)
    held = {variable.column for clause in formula.random for variable in clause.group}
    if idle := [name for name, own in factors.items() if own.random and name not in held]:
        raise Refusal(
            "invalid_request",
            f"{listing(idle)} is `random`, but none of the `terms` holds it, so its rows would "
            "count as independent. List the random terms too, or take it out of `factors`.",
            "/terms",
        )
    return formula


def _formula_of(
    factors: Mapping[str, FactorOptions],
    covariates: Sequence[str],
    terms: Sequence[Sequence[str]] | None,
) -> Formula:
    limits.TERMS.check(len(factors) + len(covariates), "The model")
    ancestors = ancestry(factors)
    random = {name for name, options in factors.items() if options.random}
    for name in factors.keys() - random:
        if outer := random.intersection(ancestors[name]):
            raise Refusal(
                "invalid_design",
                f"The fixed factor {quote(name)} is nested in the random {quote(min(outer))}. "
                "Its levels are then a sample too: make it `random`.",
            )

    def with_parents(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(a for name in names for a in (*ancestors.get(name, ()), name)))

    if terms is None:
        crossed: dict[frozenset[str], tuple[str, ...]] = {frozenset(): ()}
        for name in factors:
            for term in list(crossed.values()):
                larger = with_parents([*term, name])
                crossed.setdefault(frozenset(larger), larger)
            limits.TERMS.check(len(crossed) + len(covariates), "The model")
        written = [(name,) for name in covariates] + list(crossed.values())
    else:
        limits.TERMS.check(len(terms), "The model")
        written = [(), *map(with_parents, terms)]
    order = {name: i for i, name in enumerate(dict.fromkeys(n for term in written for n in term))}
    distinct = dict.fromkeys(tuple(sorted(term, key=order.__getitem__)) for term in written)
    fixed = [term for term in sorted(distinct, key=len) if random.isdisjoint(term)]
    groups = [term for term in sorted(distinct, key=len) if not random.isdisjoint(term)]
    if mixed := [":".join(term) for term in groups if not factors.keys() >= set(term)]:
        detail = f"{listing(mixed)} would be a random slope. Use a formula, as in (x | g)."
        raise Refusal("invalid_request", detail, "/terms")
    return Formula(
        None,
        tuple(tuple(map(Variable.named, term)) for term in fixed),
        random=tuple(RandomClause(((),), tuple(map(Variable.named, term))) for term in groups),
        residual_is_implied=True,
        variables=tuple(Variable.named(n) for n in order if any(n in term for term in fixed)),
    )
