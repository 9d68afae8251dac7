"""The memory that a regression on 10 million rows and 20 predictors takes beyond its data."""

import resource
import time

import numpy as np
import pandas as pd

from estimable import analyse

ROWS, PREDICTORS = 10_000_000, 20


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


values = np.random.default_rng(0).standard_normal((PREDICTORS + 1, ROWS))
frame = pd.DataFrame(values.T, columns=["y", *(f"x{i}" for i in range(PREDICTORS))], copy=False)
for label in "complete", "with missing values":
    start = time.perf_counter()
    analyse("regression", frame, response="y", covariates=list(frame)[1:])
    print(
        f"{label}: {time.perf_counter() - start:.2f} s; the process has peaked at "
        f"{peak_gigabytes():.2f} GB, for {values.nbytes / 1e9:.2f} GB of data"
    )
    values[1, ::100] = np.nan
