"""The worker's readings of the world outside. Each can block, and so has a thread."""

import psutil
from msgspec import Struct

from actorsched.actors.threads import Resource
from actorsched.nodes.protocol import pulse
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.work import Load, Pulse
from actorsched.nodes.protocol.transport.access import Access, Locator
from actorsched.nodes.worker.core.events import PulseRead, ReadPulse


class LoadSensor(Resource):
    def handle(self, request: None) -> Load:
        memory = psutil.virtual_memory()
        return Load(psutil.cpu_percent(), memory.total - memory.available, memory.total)


class Locate(Struct, frozen=True):
    pass


class FolderReader(Resource):
    def __init__(self, locator: Locator) -> None:
        self._locator = locator

    def handle(
        self, request: Locate | ReadPulse
    ) -> tuple[Access, Pulse | None] | PulseRead | ActorschedError:
        began, folder = clock(), self._locator.folder
        latest = None if folder is None else pulse.read(folder)
        if isinstance(request, ReadPulse):
            return PulseRead(latest, began)
        try:
            return self._locator.read(), latest
        except ActorschedError as error:
            return error
