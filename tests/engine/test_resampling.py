"""Batched replicates against plain refits; and what resampling does with awkward data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimable import analyse, dataset_of
from estimable.catalog import CATALOG
from estimable.core.context import Context, Host
from estimable.inference.resampling import intervals, products
from estimable.inference.resampling.counts import Resamples
from estimable.inference.resampling.effects import NewEffects
from estimable.inference.resampling.refits import Refits
from estimable.inference.resampling.resamplers import resampler_for
from estimable.inference.resampling.residuals import NewErrors
from estimable.inference.resampling.responses import simulator
from estimable.inference.resampling.schemes import plan_for
from estimable.inference.resampling.statistics import of_coefficients
from estimable.models.fitting import fit_request
from estimable.numerics import replicates, row_products


def made_up(n=60, seed=0):
    g, row = np.random.default_rng(seed), np.arange(n)
    frame = pd.DataFrame(
        {
            "a": np.array(["p", "q", "r"])[g.permutation(n) % 3],
            "b": np.array(["u", "v"])[g.permutation(n) % 2],
            "herd": row % 6,
            "pen": row % 12,
            "judge": g.permutation(n) % 5,
            "x": g.uniform(1, 4, n),
            "w": g.integers(1, 4, n),
        }
    )
    shared = g.normal(size=6)[frame.herd] + g.normal(size=12)[frame.pen]
    return frame.assign(
        y=10 + frame.x + shared + g.normal(size=5)[frame.judge] + g.normal(size=n),
        k=g.negative_binomial(4, 1 / (1 + frame.x / 2)),
        hit=(g.uniform(0, 5, n) < frame.x) * 1,
        twice=2 * frame.x,
    )


DATA = made_up()
ROLES = {"a": {"role": "control"}, "b": {"role": "noise"}}


def codes(answer):
    return {note.code for note in answer.notes}


def prepared(frame, **fields):
    request = CATALOG["bootstrap"].request_type(**fields)
    fit = fit_request(request, dataset_of(frame), Context())
    return of_coefficients(fit), plan_for(fit.model, request.scheme, request.clusters, Context())


def coefficients(frame, **fields):
    table = analyse("regression", frame, **fields)["coefficients"]
    return np.array([table.estimate, table.std_error], dtype=float)


def refitted(statistics, answer):
    return answer + np.array([statistics.estimate, np.zeros(len(statistics))])


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("clusters", [[], ["pen"], ["herd", "judge"]])
@pytest.mark.parametrize(
    "model",
    [
        {"formula": "y ~ a * x + offset(w)", "weights": "w"},
        {"formula": "y ~ x + twice + a"},
        {"formula": "k ~ a + x + offset(log(w))", "family": "poisson"},
        {"formula": "hit ~ x", "family": "binomial", "link": "probit", "weights": "w"},
        {"formula": "y ~ x + b", "family": "gamma"},
    ],
)
def test_batched_refits_are_plain_refits(model, clusters):
    scheme = "auto" if clusters else "case"
    statistics, plan = prepared(DATA, scheme=scheme, clusters=clusters, **model)
    samples = Resamples.drawn(plan.units, np.random.default_rng(1), 4)
    batched = resampler_for(statistics, plan, True).refit(samples)
    assert np.isfinite(batched).mean() > 0.7
    assert_allclose(batched, Refits(statistics, True)(samples), rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("setting", [None, (row_products, "NARROW"), (products, "_HELD_VALUES")])
@pytest.mark.parametrize("clusters", [[], ["pen"]])
def test_many_rows_give_the_same_however_they_are_held(monkeypatch, setting, clusters):
    if setting:
        monkeypatch.setattr(*setting, 0)
    scheme = "auto" if clusters else "case"
    statistics, plan = prepared(
        made_up(17_000), formula="y ~ x + b", scheme=scheme, clusters=clusters
    )
    samples = Resamples.drawn(plan.units, np.random.default_rng(1), 2)
    batched = resampler_for(statistics, plan, True).refit(samples)
    assert_allclose(batched, Refits(statistics, True)(samples), rtol=1e-8)


def test_separated_replicates_fail_as_plain_refits_do():
    frame = DATA.assign(hit=np.where(DATA.b == "v", np.cumsum(DATA.b == "v") == 1, DATA.hit) * 1)
    statistics, plan = prepared(frame, formula="hit ~ b", family="binomial")
    samples = Resamples.drawn(plan.units, np.random.default_rng(1), 10)
    batched = resampler_for(statistics, plan, False).refit(samples)[:, 0]
    lacks_event = samples.counts[0][:, np.argmax(frame.b == "v")] == 0
    assert 0 < lacks_event.sum() < 10
    assert (np.isnan(batched) == np.c_[np.zeros(10, bool), lacks_event]).all()
    assert_allclose(batched, Refits(statistics, False)(samples)[:, 0], atol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + (1|herd/pen)", "y ~ x + (1|herd) + (1|judge)"])
def test_a_cluster_drawn_twice_is_two_clusters(formula):
    statistics, plan = prepared(DATA, formula=formula)
    samples, frame = Resamples.drawn(plan.units, np.random.default_rng(3), 1), DATA
    for unit, (counts,) in zip(plan.units, samples.counts, strict=True):
        assert counts.max() > 1
        drawn = np.arange(unit.levels).repeat(counts.astype(int))
        frame = pd.concat(
            frame[frame[unit.label] == level].assign(**{unit.label: new})
            for new, level in enumerate(drawn)
        )
    found = refitted(statistics, resampler_for(statistics, plan, True).refit(samples)[0])
    assert_allclose(found, coefficients(frame, formula=formula), rtol=1e-5)


@pytest.mark.parametrize("copies", [1, 3])
def test_new_errors_give_the_regression_on_them(copies):
    model = {"formula": "y ~ a + x", "weights": "w"}
    own, _ = prepared(DATA, **model)
    many = type(own)(
        own.fit, [], own.labels * copies, own.estimate, np.vstack([own.matrix] * copies)
    )
    errors = np.random.default_rng(0).normal(size=len(DATA))
    y = own.fit.row_residuals().fitted + errors / np.sqrt(DATA.w)
    found = NewErrors(own.fit, many, True).answer(errors[None])[0, :, -len(own) :]
    assert_allclose(refitted(own, found), coefficients(DATA.assign(y=y), vcov="HC2", **model))


def test_new_effects_give_the_mixed_fit_to_them():
    model = {"formula": "y ~ x + (1|pen) + (1|judge)", "weights": "w"}
    statistics, _ = prepared(DATA, **model)
    noise = DATA.y.to_numpy() * 0.7 + np.random.default_rng(0).normal(size=len(DATA))
    y = statistics.estimate[0] + statistics.estimate[1] * DATA.x + noise
    found = NewEffects(statistics.fit, statistics, True).answer(noise * np.sqrt(DATA.w.to_numpy()))
    assert_allclose(refitted(statistics, found), coefficients(DATA.assign(y=y), **model), rtol=1e-5)


def test_predicted_effects_are_stretched_to_their_estimated_covariance():
    g = np.random.default_rng(0)
    frame = made_up(240).assign(y=lambda f: f.y + 2 * f.x * g.normal(size=12)[f.pen])
    statistics, _ = prepared(frame, formula="y ~ x + (x|pen)")
    effects, errors = NewEffects(statistics.fit, statistics, False)._pools
    effects = effects @ statistics.fit.point.problem.terms[0].whitening.T
    assert_allclose(effects.T @ effects / 12, *statistics.fit.covariances.values())
    assert_allclose(
        [errors.mean(), errors.var()], [0, statistics.fit.covariance.dispersion], atol=1e-12
    )


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "hit ~ x", "family": "binomial", "weights": "w"},
        {"formula": "k ~ x", "family": "poisson", "weights": "w"},
        {"formula": "k ~ x", "family": "negative_binomial"},
        {"formula": "y ~ x", "family": "gamma", "weights": "w"},
        {"formula": "y ~ x", "family": "inverse_gaussian", "weights": "w"},
        {"formula": "y ~ x", "link": "log"},
        {"formula": "k ~ x", "family": "tweedie", "variance_power": 1.4},
    ],
)
def test_new_responses_have_the_fitted_mean_and_variance(model):
    fit = prepared(DATA, **model)[0].fit
    mu, weights = fit.row_residuals().fitted, DATA.w.to_numpy() if "weights" in model else 1
    variance = fit.covariance.dispersion * fit.likelihood.family.variance(mu) / weights
    z = (simulator(fit)(np.random.default_rng(0), 4_000) - mu) / np.sqrt(variance)
    assert_allclose([z.mean(), z.var()], [0, 1], atol=0.02)


@pytest.mark.parametrize(
    "model",
    [{"formula": "k ~ x", "family": "poisson"}, {"formula": "a ~ 1", "family": "multinomial"}],
)
def test_the_parametric_error_of_a_generalized_model_is_near_its_own(model):
    found = analyse("bootstrap", DATA, scheme="parametric", replicates=250, **model)["bootstrap"]
    assert_allclose(found.std_error, coefficients(DATA, **model)[1], rtol=0.2)


def test_bca_is_scipys_on_the_same_replicates():
    values = np.random.default_rng(0).lognormal(size=30)
    theirs = stats.bootstrap([values], np.mean, n_resamples=99_999, rng=0)
    shifts = theirs.bootstrap_distribution[:, None] - values.mean()
    jackknife = (values.sum() - values[:, None]) / 29
    ends = intervals.quantiles(
        shifts, intervals.bca_shares(shifts, [jackknife], intervals.tail_shares(0.95))
    )
    assert_allclose(values.mean() + ends[:, 0], theirs.confidence_interval, rtol=1e-3)
    fields = {"formula": "y ~ 1", "scheme": "case", "interval": "bca", "replicates": 99_999}
    ours = analyse("bootstrap", pd.DataFrame({"y": values}), **fields)["bootstrap"]
    assert_allclose([ours.conf_low[0], ours.conf_high[0]], theirs.confidence_interval, rtol=0.01)


class Backwards(Host):
    """Each part comes from a replay of its own, the last first, as other workers would give it."""

    def __init__(self, replay, only=None):
        self.replay, self.only, self.counts = replay, only, []

    def map(self, work, count):
        self.counts.append(count)
        if self.only is not None:
            raise StopIteration(work(self.only))
        parts = []
        for part in reversed(range(count)):
            with pytest.raises(StopIteration) as done:
                self.replay(Backwards(None, part))
            parts.append(done.value.value)
        return parts[::-1]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("bootstrap", {"formula": "y ~ a", "of": "a"}),
        ("bootstrap", {"formula": "y ~ x", "clusters": ["pen", "judge"], "interval": "bca"}),
        ("bootstrap", {"formula": "k ~ x", "family": "poisson"}),
        ("bootstrap", {"formula": "y ~ x + (1|pen)", "scheme": "model"}),
        ("permutation", {"formula": "y ~ a * b", "within": "herd"}),
        ("nonadditivity", {"response": "y", "rows": "a", "columns": "judge"}),
    ],
)
def test_parts_may_run_anywhere_in_any_order(monkeypatch, name, fields):
    monkeypatch.setattr(replicates, "_CHUNK_OPERATIONS", 1)
    analysis, data = CATALOG[name], dataset_of(made_up(120))

    def rows(host, seed=0):
        request = analysis.request_type(replicates=20, seed=seed, **fields)
        tables = analysis.run(request, data, host).tables
        return repr([table.rows() for table in tables.values() if table])

    host = Backwards(rows)
    assert rows(host) == rows(Host()) != rows(Host(), seed=1)
    assert host.counts == [3]


@pytest.mark.parametrize(
    ("fields", "scheme", "units"),
    [
        ({"formula": "y ~ x"}, "wild", ["rows"]),
        ({"formula": "k ~ x", "family": "poisson"}, "case", ["rows"]),
        ({"formula": "y ~ x", "clusters": ["pen", "herd"]}, "cluster", ["herd"]),
        ({"formula": "y ~ (1|pen) + (1|herd)"}, "cluster", ["herd"]),
        ({"formula": "y ~ (1|herd/pen) + (1|judge)"}, "pigeonhole", ["herd", "judge"]),
    ],
)
def test_auto_follows_the_design(fields, scheme, units):
    plan = prepared(DATA, **fields)[1]
    assert (plan.scheme, [unit.label for unit in plan.units]) == (scheme, units)


def test_a_clustered_vcov_names_the_clusters():
    answer = analyse("bootstrap", DATA, formula="y ~ x", vcov={"cluster": "pen"})
    assert set(answer["bootstrap"].scheme) == {"cluster"}
    assert codes(answer) == {"few_clusters"}
    ignoring = analyse("bootstrap", DATA, formula="y ~ x", clusters="pen", scheme="wild")
    assert codes(ignoring) == {"clusters_ignored"}


def test_a_lost_level_fails_only_what_needs_it():
    frame = DATA.assign(a=np.where(np.arange(60) < 2, "z", DATA.a))
    answer = analyse("bootstrap", frame, formula="y ~ a + x", scheme="case", replicates=4_000)
    failed = answer["bootstrap"].set_index("term").failed
    assert failed.drop("a[z]").sum() == 0
    assert failed["a[z]"] / 4_000 == pytest.approx((58 / 60) ** 60, abs=0.02)
    assert codes(answer) == {"failed_replicates"}


@pytest.mark.parametrize("scheme", ["wild", "case", "residual"])
def test_far_origins_change_nothing(scheme):
    near = DATA.assign(x=DATA.x.mul(1000).round(), y=DATA.y.mul(8).round())
    first, second = (
        analyse("bootstrap", frame, formula="y ~ a + x", scheme=scheme)["bootstrap"]
        for frame in (near, near.assign(x=near.x + 1.7e9, y=near.y + 1e9))
    )
    shown = ["std_error", "conf_low", "conf_high"]
    assert_allclose(first[shown][1:], second[shown][1:], rtol=1e-5)
