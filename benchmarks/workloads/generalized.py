"""Generalized models. The peers give no standard errors, and stop at looser tolerances."""

from functools import partial

import numpy as np
import pandas as pd

from racing import Race
from workloads.linear import ROWS, predictors

AGREEMENT = 2e-3


def _data(seed, count=20):
    rng = np.random.default_rng(seed)
    frame = predictors(rng, count)
    eta = (frame.to_numpy() - 1) @ rng.normal(0, 0.15, count)
    return rng, frame, eta


def _ours(service, frame, y, **fields):
    data = service.store(frame.assign(y=y))
    formula = "y ~ " + " + ".join(frame)
    return service.runner(
        "regression", "coefficients", "estimate", formula=formula, data=data, **fields
    )


def _coefficients(model, x, y):
    model.fit(x, y)
    return np.append(model.intercept_, model.coef_)


def _peers(frame, y, scikit_learn, family):
    from glum import GeneralizedLinearRegressor

    x = np.ascontiguousarray(frame.to_numpy())
    link = "logit" if family == "binomial" else "log"
    glum = GeneralizedLinearRegressor(family=family, link=link, alpha=0, gradient_tol=1e-6)
    return {
        f"scikit-learn, {solver}": lambda solver=solver: _coefficients(
            scikit_learn(solver=solver, tol=1e-6), x, y
        )
        for solver in ("lbfgs", "newton-cholesky")
    } | {"glum": lambda: _coefficients(glum, x, y)}


def logistic(service, r):
    from sklearn.linear_model import LogisticRegression

    rng, frame, eta = _data(7)
    y = (rng.random(ROWS) < 1 / (1 + np.exp(-eta))).astype(float)
    peers = _peers(frame, y, partial(LogisticRegression, C=np.inf), "binomial")
    ours = _ours(service, frame, y, family="binomial")
    yield Race("logistic", ours, peers, target=3, tolerance=AGREEMENT, turn=2)


def families(service, r):
    from glum import GeneralizedLinearRegressor
    from sklearn import linear_model

    rng, frame, eta = _data(8)
    counts = rng.poisson(np.exp(eta)).astype(float)
    for name, y, regressor, family, fields in [
        ("poisson", counts, linear_model.PoissonRegressor, "poisson", {}),
        (
            "gamma",
            rng.gamma(2, np.exp(eta) / 2),
            linear_model.GammaRegressor,
            "gamma",
            {"link": "log"},
        ),
        (
            "tweedie",
            rng.gamma(2 * counts),
            partial(linear_model.TweedieRegressor, power=1.5),
            "tweedie (1.5)",
            {"variance_power": 1.5},
        ),
    ]:
        ours = _ours(service, frame, y, family=name, **fields)
        yield Race(
            name, ours, _peers(frame, y, partial(regressor, alpha=0), family), 2, 3, AGREEMENT
        )

    x = np.ascontiguousarray(frame.to_numpy())
    outcome = ((x - 1) @ rng.normal(0, 0.15, (20, 4)) + rng.gumbel(size=(ROWS, 4))).argmax(axis=1)

    def multinomial(solver):
        model = linear_model.LogisticRegression(C=np.inf, solver=solver, tol=1e-6).fit(x, outcome)
        each = np.column_stack([model.intercept_, model.coef_])
        return each[1:] - each[0]

    peers = {f"scikit-learn, {s}": partial(multinomial, s) for s in ("lbfgs", "newton-cholesky")}
    yield Race(
        "multinomial", _ours(service, frame, outcome, family="multinomial"), peers, 2, 3, AGREEMENT
    )

    rng, frame, eta = _data(9, count=5)
    frame["g"] = pd.Categorical.from_codes(
        rng.integers(200, size=ROWS), [f"g{i}" for i in range(200)]
    )
    y = rng.poisson(np.exp(eta + rng.normal(0, 0.3, 200)[frame.g.cat.codes])).astype(float)
    glum = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-6)
    ours = _ours(service, frame, y, family="poisson")
    yield Race(
        "poisson, 200 levels",
        ours,
        {"glum": lambda: _coefficients(glum, frame, y)},
        2,
        3,
        AGREEMENT,
    )
