from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from estimable.catalog import CATALOG
from estimable.core.records import cached_property
from estimable.frames import dataset_of


def test_two_records_derive_at_the_same_time():
    both = Barrier(2, timeout=5)

    class Waiting:
        @cached_property
        def place(self):
            return both.wait()

    with ThreadPoolExecutor(2) as threads:
        assert sorted(threads.map(lambda own: own.place, [Waiting(), Waiting()])) == [0, 1]


def test_one_request_answers_each_data_set_and_response_anew():
    report, random = CATALOG["report"], np.random.default_rng(0)
    sections = [{"analysis": "means", "of": "g"}]
    request = report.request_type(formula="~ g", responses=["y", "z"], sections=sections)
    for groups in ["a", "b"] * 6, ["a", "b", "c"] * 4, ["b", "a", "a"] * 4:
        frame = pd.DataFrame(
            {"g": groups, "y": random.normal(size=12), "z": random.normal(size=12)}
        )
        request.cost(data := dataset_of(frame))
        for section in report.run(request, data).sections:
            expected = frame.groupby("g")[section.split].mean()
            assert_allclose(section.result.tables["means"].estimate, expected)
