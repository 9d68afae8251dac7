"""What every kind of simulated experiment can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.records import cached_property, record
from estimable.inference.power.questions import Questions, Verdicts
from estimable.inference.power.study import Study
from estimable.models.model import Model


@record
class Experiment(ABC):
    study: Study
    questions: Questions

    @abstractmethod
    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """As much of each replicate's data as its tests depend on."""

    @abstractmethod
    def judge(self, samples: Floats) -> Verdicts: ...

    @property
    def model(self) -> Model:
        return self.questions.template.model

    @cached_property
    def basis(self) -> Floats:
        return self.questions.basis()

    @cached_property
    def sizes(self) -> Floats:
        return np.array([cell.n for cell in self.study.cells], dtype=np.float64)

    @cached_property
    def means(self) -> Floats:
        """Of each cell. Normal ones lose their common part, which would only cost digits."""
        means = np.array([cell.mean for cell in self.study.cells])
        movable = self.study.family == "gaussian" and self.model.design.has_intercept
        return means - means[0] if movable else means

    @cached_property
    def sds(self) -> Floats:
        return np.array([cell.sd for cell in self.study.cells], dtype=np.float64)


def stacked(verdicts: Iterable[Verdicts]) -> Verdicts:
    return Verdicts(*map(np.vstack, zip(*verdicts, strict=True)))
