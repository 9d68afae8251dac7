"""How often each bootstrap scheme's 95% intervals cover the truth, on a design that suits it.

python benchmarks/coverage.py [multiple of the number of experiments]
"""

import sys
from collections.abc import Callable
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from estimable.catalog import CATALOG
from estimable.core.source import Source
from estimable.numerics.blocks import use_one_blas_thread

INTERVALS = ("studentized", "percentile", "basic", "bca")

Columns = dict[str, Any]


class Study(NamedTuple):
    """The last coefficient is judged. It is truly 0."""

    design: str
    data: Callable[[np.random.Generator], Columns]
    fields: dict[str, Any]
    experiments: int = 1_000
    replicates: int = 399
    intervals: tuple[str, ...] = INTERVALS


def two_groups(sizes: tuple[int, int], sds: tuple[int, int]) -> Callable[..., Columns]:
    return lambda g: {"x": np.repeat([0, 1], sizes), "y": g.normal(0, np.repeat(sds, sizes))}


def skewed(g: np.random.Generator) -> Columns:
    return {"x": np.linspace(0, 1, 15), "y": g.exponential(size=15)}


def fanning(g: np.random.Generator) -> Columns:
    x = g.normal(size=50)
    return {"x": x, "y": g.normal(0, 0.5 + np.abs(x))}


def counts(g: np.random.Generator) -> Columns:
    return {"x": g.normal(size=60), "y": g.negative_binomial(3, 0.4, 60)}


def clustered(clusters: int, effect: str = "standard_normal") -> Callable[..., Columns]:
    def data(g: np.random.Generator) -> Columns:
        a = np.arange(clusters).repeat(5)
        return {"a": a, "x": a % 2, "y": getattr(g, effect)(clusters)[a] + g.normal(size=len(a))}

    return data


def crossed(g: np.random.Generator) -> Columns:
    a, b = np.divmod(g.choice(30 * 30, 450, replace=False), 30)
    return {"a": a, "b": b, "y": g.normal(size=30)[a] + g.normal(size=30)[b] + g.normal(size=450)}


def study(scheme: str, design: str, data: Callable[..., Columns], **fields: Any) -> Study:
    return Study(design, data, {"scheme": scheme, "formula": "y ~ x"} | fields)


def mixed(scheme: str, design: str, data: Callable[..., Columns]) -> Study:
    """Each replicate is a REML fit, so there are fewer."""
    own = study(scheme, design, data, formula="y ~ x + (1|a)")
    return own._replace(experiments=250, replicates=79, intervals=INTERVALS[:2])


STUDIES = [
    study("wild", "2 groups of 4", two_groups((4, 4), (1, 1))),
    study("wild", "Groups of 10 and 30, SDs 3 and 1", two_groups((10, 30), (3, 1))),
    study("residual", "A slope, 15 rows, exponential errors", skewed),
    study("parametric", "2 groups of 4", two_groups((4, 4), (1, 1))),
    study("case", "A slope, 50 rows, SD rising with its covariate's size", fanning),
    study("case", "A Poisson slope, 60 overdispersed counts", counts, family="poisson"),
    study("cluster", "2 arms, 10 clusters of 5 in all", clustered(10), clusters="a"),
    study("cluster", "2 arms, 40 clusters of 5 in all", clustered(40), clusters="a"),
    mixed("parametric", "Mixed, 2 arms, 12 clusters of 5 in all", clustered(12)),
    mixed("model", "The same with exponential effects", clustered(12, "standard_exponential")),
    study(
        "pigeonhole", "A mean, half of 30 × 30 cells", crossed, formula="y ~ 1", clusters=["a", "b"]
    ),
    study("case", "The same, which it does not suit", crossed, formula="y ~ 1")._replace(
        intervals=("percentile",)
    ),
]


def coverage(own: Study, experiments: int) -> dict[str, float]:
    """An interval with a null limit counts as a miss."""
    generator, analysis = np.random.default_rng(0), CATALOG["bootstrap"]
    covered = dict.fromkeys(own.intervals, 0)
    for seed in range(experiments):
        columns = {name: values.tolist() for name, values in own.data(generator).items()}
        data = Source.model_validate({"columns": columns}).inline()
        for interval in own.intervals:
            request = analysis.request_type(
                **own.fields,
                interval=interval,
                replicates=own.replicates,
                seed=seed,
                tables=["bootstrap"],
            )
            table = analysis.run(request, data).tables["bootstrap"]
            assert table is not None
            covered[interval] += (
                table.numbers("conf_low")[-1] <= 0 <= table.numbers("conf_high")[-1]
            )
    return {interval: count / experiments for interval, count in covered.items()}


def main(multiple: float) -> None:
    use_one_blas_thread()
    print(f"| Scheme | Design | {' | '.join(INTERVALS)} | Error |", "|---" * 7 + "|", sep="\n")
    for own in STUDIES:
        experiments = round(own.experiments * multiple)
        found = coverage(own, experiments)
        cells = [f"{100 * found[name]:.1f}" if name in found else "" for name in INTERVALS]
        error = 100 * max(sqrt(share * (1 - share) / experiments) for share in found.values())
        row = [f"`{own.fields['scheme']}`", own.design, *cells, f"{error:.1f}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
