"""A scheduler and its store with no loop around them, driven by a few verbs.

Jobs go by the ids that users see.
"""

import sys
from collections import Counter, defaultdict, deque
from itertools import count

from msgspec.structs import replace

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.cluster import ListWorkers, WhyUnfinished
from actorsched.nodes.protocol.messages.health import Cause, Fault, Gpu
from actorsched.nodes.protocol.messages.requests import Change, Selection, Submit, Verb
from actorsched.nodes.protocol.reasons import in_words
from actorsched.nodes.protocol.specs import Function, Members, Options, Outcome, Spec, Submission
from actorsched.nodes.scheduling import events
from actorsched.nodes.scheduling.scheduler import Scheduler
from tests.scheduling.memory_store import MemoryStore

LEASE = 8.0
GIB = 1 << 30
CHECKED_PER_STEP = 10  # The invariants are checked at every step, or less often if there is more to read.


def job_id(text):
    return ids.parse(text)[1]


def selection(*texts):
    return Selection(tuple(map(ids.parse, texts)))


def identity(name, slots, host=None, boot="boot", **more):
    """Workers `a` and `a-2` are two lives of the node `a`."""
    node = name.partition("-")[0]
    return work.Identity(name, node, slots, work.ProcessId(host or node, "machine", boot, 0, 1, 1), **more)


def devices(count, **more):
    return tuple(Gpu(f"g{index}", str(index), **more) for index in range(count))


def lines_run(action):
    """The cost of an action, as the lines of the scheduler that it runs."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        path = frame.f_code.co_filename
        count += "/nodes/" in path  # What libraries do depends on their caches, and on the garbage collector.
        return trace if "nodes/scheduling/" in path else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return count


class Bench:
    def __init__(self, order=None):
        self.now, self.wall_offset = 1000.0, 1e9
        self.store, self.order = MemoryStore(lambda: self.now + self.wall_offset), order
        self.heard = defaultdict(list)  # By worker or client.
        self.held = defaultdict(dict)  # What each worker was sent and still has: the attempt, by job.
        self.sent = []  # Every job, as often as it was sent.
        self.starts = {}  # The latest of each job.
        self.conditions = {}
        self.slow_disk, self.saving = False, None
        self._identities, self._serial, self._unchecked = {}, count(1), 0
        self.restart()

    def restart(self, disk_full=False, unbroken_since=None):
        self.scheduler = Scheduler(self.store.load(disk_full), 1, LEASE, self.order)
        self.connections, self.saving = {}, None
        self.unbroken_since = self.now if unbroken_since is None else unbroken_since
        self.pulse()

    def feed(self, event):
        pending = deque([event, events.Flush()])
        while pending:
            instructions = self.scheduler.handle(pending.popleft(), self.now)
            self._check_if_due()
            for instruction in instructions:
                match instruction:
                    case events.Commit(changes):
                        self.saving = changes
                    case events.AskStore(request):
                        pending += events.Continue(self.store.answer(request)), events.Flush()
                    case events.Continue():
                        pending += instruction, events.Flush()
                    case events.Send((name, _), message):
                        self.heard[name].append(message)
                        if isinstance(message, work.Start):
                            self.held[name][ids.show(message.job)] = message.attempt
                            self.starts[ids.show(message.job)] = message
                            self.sent.append(ids.show(message.job))
                    case events.Disconnect((name, _) as connection):
                        if self.connections.get(name) == connection:
                            del self.connections[name]
        if self.saving is not None and not self.slow_disk:
            self.commit()

    def _check_if_due(self):
        table, self._unchecked = self.scheduler.table, self._unchecked + 1
        size = max(len(table.submissions), table.queue.size) + len(self.scheduler.fleet.workers)
        if self._unchecked * CHECKED_PER_STEP >= size and sys.gettrace() is None:
            self._unchecked = 0
            self.scheduler.check()

    def commit(self):
        changes, self.saving = self.saving, None
        self.store.save(changes)
        self.feed(events.Committed())
        if not self._unchecked and self.saving is None and self.scheduler.events.is_idle:
            self._check_that_nothing_is_unsaved()

    def _check_that_nothing_is_unsaved(self):
        table, saved = self.scheduler.table, self.store.unfinished
        for job in table.overlapping(ids.EVERYTHING):
            if not (job.is_bundle or job in table.changed):
                rows, usual = (job.row(), saved[job.first]), job.submission.row.options
                live, stored = (replace(row, options=row.options or usual) for row in rows)
                assert live == stored, "a change is unsaved"

    def pulse(self):
        self.feed(events.Pulsed(self.now + 2, self.unbroken_since, self.wall_offset))

    def wait(self, seconds, silent=(), step=1):
        for _ in range(seconds // step):
            self.now += step
            self.pulse()
            for name in [name for name in self.connections if name not in silent]:
                self.beat(name)

    # Users

    def ask(self, request, client="user"):
        """Returns the answer, if it comes at once."""
        before = len(self.heard[client])
        if isinstance(request, Submit):
            request = self._as_a_client_sends(request)
        self.feed(events.Heard((client, 0), request, (client, 0)))
        return self.heard[client][before] if len(self.heard[client]) > before else None

    def _as_a_client_sends(self, submit):
        """A client names the earlier jobs of the same submit by provisional ids."""
        first_id = self.scheduler.table.next_number << ids.BITS
        shift = (ids.PROVISIONAL << ids.BITS) - first_id

        def provisional(intervals):
            return tuple(
                (first + shift, last + shift) if first_id <= first < first_id + shift else (first, last)
                for first, last in intervals
            )

        later = [
            replace(new, after=provisional(new.after), after_any=provisional(new.after_any))
            for new in submit.submissions[1:]
        ]
        return replace(submit, submissions=[submit.submissions[0], *later])

    def request(
        self, *, array=None, hold=False, name="job", after=(), after_any=(), python=None, env=b"", **options
    ):
        members = array and Members(((1, array, 1),) if isinstance(array, int) else array)
        spec = Spec(name, (name,), "/", function=python and Function(python, 1, b""))
        needs = selection(*after).intervals, selection(*after_any).intervals
        submission = Submission(spec, Options(**options), members, hold, *needs)
        return Submit(b"%d" % next(self._serial), env, [submission])

    def submit(self, **options):
        return str(self.ask(self.request(**options)).first_number)

    def standing(self, job):
        return self.ask(WhyUnfinished(job_id(job)))

    def why(self, job):
        return in_words(self.ask(events.Explain([job_id(job)]))[0])

    def change(self, verb, *jobs, **options):
        return self.ask(Change(Verb(verb), selection(*jobs), options))

    def row(self, job):
        return self.store.row(job_id(job))

    def state(self, job):
        return self.row(job).state

    # Workers

    def join(
        self, name, slots=1, host=None, lease_left=0.0, gpus=0, time_left=None, starts_left=None, **more
    ):
        """Or comes back, with what it holds."""
        who = self._identities.setdefault(name, identity(name, slots, host, time_limit=time_left, **more))
        condition = self.conditions.setdefault(name, work.Condition(devices(gpus)))
        self.connections[name] = name, (number := next(self._serial))
        holds = [(job_id(job), attempt) for job, attempt in self.held[name].items()]
        beat = work.Heartbeat(self.now, 0, work.Load())
        self.tell(name, work.Hello(who, number, holds, lease_left, beat, condition, time_left, starts_left))

    def restart_and_rejoin(self):
        names = list(self.connections)
        self.restart()
        for name in names:
            self.join(name)

    def feel(self, name, **changes):
        self.conditions[name] = replace(self.conditions[name], **changes)
        self.tell(name, self.conditions[name])

    def worker(self, name):
        return next(it for it in self.ask(ListWorkers()).workers if it.name == name)

    def states(self):
        return {it.name: it.state for it in self.ask(ListWorkers()).workers}

    def events(self, kind):
        return [it for it in self.store.events if it.kind == kind]

    def gpus(self, job):
        return self.starts[job].gpus

    def fault(self, job, cause=Cause.PROLOG, outcome="evicted"):
        fault = Fault(cause, f"its {cause} failed", self.gpus(job) if cause is Cause.PROBE else ())
        run_time = None if cause is Cause.PROLOG else 0.1
        self.end(job, outcome, run_time=run_time, reason=reasons.node_fault(fault.reason), fault=fault)

    def fail(self, job, run_time=1.0):
        self.end(job, "failed", run_time=run_time, reason=reasons.exit_code(1), status=1)

    def play(self, act, seconds=60):
        """Has the workers end their jobs in turn, by `act(worker, job)`, until nothing more happens."""
        for second in range(seconds + 1):
            self.wait(min(1, second))
            while busy := [name for name in self.connections if self.held[name]]:
                for name in busy:
                    if self.held[name]:
                        self.now += 0.001
                        act(name, self.holds(name)[0])
                assert len(self.sent) < 20_000, "it goes on for ever"

    def tally(self):
        return Counter(row.state for row in self.store.jobs.values() for _ in row.ids)

    def tell(self, name, message):
        self.feed(events.Heard(self.connections[name], message))

    def beat(self, name, oldest_job_age=0.0, cpu_percent=0.0):
        self.tell(name, work.Heartbeat(self.now, oldest_job_age, work.Load(cpu_percent)))

    def hang_up(self, name):
        self.feed(events.Closed(self.connections.pop(name)))

    def die(self, name):
        self.held[name].clear()
        self.ask(work.Gone(name, "died"), client="warden")

    def report(self, name, item):
        self.tell(name, work.Report(next(self._serial), [item]))

    def start(self, job):
        name = self.holder(job)
        self.report(name, work.Started(job_id(job), self.held[name][job], self.now + self.wall_offset))

    def end(self, job, outcome="succeeded", on=None, run_time=10.0, checkpoint=None, **details):
        name = on or self.holder(job)
        attempt = self.held[name].pop(job)
        if checkpoint is not None:
            size = 0 if checkpoint else None
            self.report(name, work.Checkpointed(job_id(job), attempt, work.CHECKPOINT, size))
        self.report(name, work.Ended(job_id(job), attempt, Outcome(outcome), run_time=run_time, **details))

    def give_back(self, name, *jobs):
        self.tell(name, work.Returned([(job_id(job), self.held[name].pop(job)) for job in jobs]))

    def drain(self, name):
        """Ends the worker's jobs one by one, until it gets no more."""
        while self.held[name]:
            self.end(self.holds(name)[0], on=name)

    def holder(self, job):
        (name,) = (name for name in self.connections if job in self.held[name])
        return name

    def holds(self, name):
        return list(self.held[name])

    def messages(self, name, kind):
        return [message for message in self.heard[name] if isinstance(message, kind)]

    def recalled(self, name):
        return [ids.show(job) for it in self.messages(name, work.Recall) for job, _ in it.attempts]
