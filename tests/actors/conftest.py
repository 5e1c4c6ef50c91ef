import asyncio
import logging
import threading

import pytest
import uvloop

from actorsched.actors import Reason, System
from tests.actors.support import PATIENCE, Probe


def pytest_asyncio_loop_factories(config, item):
    return {"asyncio": asyncio.SelectorEventLoop, "uvloop": uvloop.new_event_loop}


@pytest.fixture
async def system():
    """Afterwards kills every actor, and fails if a task or thread stays or a callback raised."""
    threads = set(threading.enumerate())
    system, unhandled = System(), []
    system.loop.set_exception_handler(lambda _, context: unhandled.append(context))
    system.poller  # noqa: B018  # It opens its descriptor at first use, which would look like a leak.
    yield system
    for pid in system.actors:
        system.exit(pid, Reason.KILL)
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        _, stuck = await asyncio.wait(tasks, timeout=PATIENCE)
        assert not stuck
    for thread in set(threading.enumerate()) - threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()
    assert not unhandled


@pytest.fixture
def probe(system):
    async def start(name=None, *, traps=False, parent=None):
        actor = Probe(traps)
        await system.start(actor, name, parent=parent and parent.pid)
        return actor

    return start


@pytest.fixture
def errors(caplog):
    """Returns what the runtime has logged as an error so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "actorsched.actors" and record.levelno >= logging.ERROR
    ]
