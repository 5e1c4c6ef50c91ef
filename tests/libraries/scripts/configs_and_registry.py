from __future__ import annotations

import json
import pickle
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import ClassVar, get_type_hints

import yaml

SCHEDULES = {}


class Decay(Enum):
    STEP = auto()
    NONE = auto()


def register(decay):
    return lambda cls: SCHEDULES.setdefault(decay, cls)


class Schedule(ABC):
    @abstractmethod
    def rate(self, step): ...


@register(Decay.STEP)
class Halving(Schedule):
    def rate(self, step):
        return 0.5**step


@dataclass(frozen=True)
class Optimizer:
    lr: float = 0.1
    decay: Decay = Decay.NONE


@dataclass
class Experiment:
    version: ClassVar[int] = 2
    optimizer: Optimizer = field(default_factory=Optimizer)
    tags: list[str] = field(default_factory=list)

    @cached_property
    def schedule(self):
        return SCHEDULES[self.optimizer.decay]()


def main():
    config = Experiment(replace(Optimizer(), decay=Decay.STEP), ["ablation"])
    Path("config.json").write_text(json.dumps(asdict(config), default=str))
    Path("config.yaml").write_text(yaml.dump(config))
    Path("config.pkl").write_bytes(pickle.dumps(config))
    return config, config.schedule.rate(2), get_type_hints(Experiment)["optimizer"] is Optimizer


if __name__ == "__main__":
    print(main())
