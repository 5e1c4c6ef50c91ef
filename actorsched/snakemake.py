"""The three programs that Snakemake's cluster-generic executor calls; see docs/snakemake.md.

They are programs of their own, because it takes its whole cancel setting as one program's name.
"""

import contextlib
import json
import math
import re
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput, NoDistributor
from actorsched.nodes.protocol.messages.requests import Change, Selection, Verb
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.protocol.transport.access import Locator

RETRY_INTERVAL = 1.0
_PROPERTIES = re.compile(r"^# properties = (.*)$", re.MULTILINE)


def _program(main: Callable[[list[str]], None]) -> Callable[[], NoReturn]:
    def run() -> NoReturn:
        try:
            main(sys.argv[1:])
        except ActorschedError as error:
            _say(str(error))
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            sys.exit(130)
        sys.exit(0)

    return run


@_program
def submit(words: list[str]) -> None:
    """It takes `[OPTIONS] JOBSCRIPT`. Options for `actorsched submit` beat the rule's resources."""
    if not words or words[-1].startswith("-"):
        raise BadInput("Snakemake runs this, with options for `actorsched submit` and then its job script")
    options = options_for(_read_properties(script := words[-1]))
    _await_distributor()
    from actorsched.cli import main

    sys.argv[1:] = ["submit", *options, *words[:-1], "--", script]
    main.main()


@_program
def status(words: list[str]) -> None:
    """Any answer but these three would end the whole workflow."""
    if len(words) != 1:
        raise BadInput("Snakemake runs this, with one job's id")
    with contextlib.closing(Remote(Locator.choose(), patience=0)) as remote:
        try:
            info = remote.show(ids.parse(words[0])).info
        except NoDistributor:  # The job outlives it.
            print("running")
            return
        except BadInput as error:  # It has been forgotten, or is from another cluster.
            _say(str(error))
            print("failed")
            return
    if info.state in FINISHED and info.state is not State.SUCCEEDED:
        _say(f"job {words[0]} {info.state}: {info.reason}; see `actorsched why {words[0]}`")
    print("success" if info.state is State.SUCCEEDED else "failed" if info.state in FINISHED else "running")


@_program
def cancel(words: list[str]) -> None:
    """It has two seconds, so it waits for no job to stop. One unknown id must not spare the rest."""
    with contextlib.closing(Remote(Locator.choose(), patience=0)) as remote:
        try:
            remote.change(Change(Verb.CANCEL, Selection(tuple(map(ids.parse, words)))))
        except BadInput:
            for word in words:
                with contextlib.suppress(BadInput):
                    remote.change(Change(Verb.CANCEL, Selection((ids.parse(word),))))


def options_for(properties: dict[str, Any]) -> list[str]:
    resources = properties.get("resources") or {}

    def amount(*names: str) -> float:
        """Snakemake writes `<TBD>` for what it cannot know yet."""
        values = map(resources.get, names)
        return next((value for value in values if isinstance(value, int | float) and 0 < value < math.inf), 0)

    wildcards = ",".join(f"{name}={value}" for name, value in (properties.get("wildcards") or {}).items())
    name = f"{properties.get('rule') or properties.get('groupid') or 'snakemake'} {wildcards}".strip()
    options = [f"--name={printable(name)[:200]}", f"--slots={properties.get('threads') or 1}"]
    if mebibytes := amount("mem_mib") or amount("mem_mb") * 1e6 / (1 << 20):
        options.append(f"--memory={math.ceil(mebibytes)}M")
    if minutes := amount("runtime"):
        options.append(f"--time={minutes * 60:.0f}s")
    if gpus := amount("gpu", "gpus", "nvidia_gpu"):
        options.append(f"--gpus={gpus:g}")
    return [
        *options,
        *(f"--on={label.strip()}" for label in str(resources.get("label") or "").split(",") if label),
    ]


def _read_properties(script: str) -> dict[str, Any]:
    """A job script of the user's own may have none."""
    try:
        with open(script, errors="replace") as file:
            found = _PROPERTIES.search(file.read())
        properties = json.loads(found[1]) if found else {}
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read Snakemake's job script {script}: {error}") from None
    return properties if isinstance(properties, dict) else {}


def _await_distributor() -> None:
    """A failed submit fails the job. But where none has ever run, the user has to start one."""
    (locator := Locator.choose()).read()
    has_said = False
    while True:
        try:
            with contextlib.closing(Remote(locator)) as remote:
                return remote.open()
        except NoDistributor as error:
            if not has_said:
                _say(f"waiting: {error}")
            has_said = True
        time.sleep(RETRY_INTERVAL)


def _say(text: str) -> None:
    print("actorsched:", printable(text), file=sys.stderr, flush=True)
