import asyncio
import os
import signal

import pytest

from actorsched import Client
from tests.client.support import sh, start_program
from tests.harness import DEADLINE


async def refuses_more(executor):
    """Returns once another task has begun to leave its block."""
    async with asyncio.timeout(DEADLINE):
        while not (executor._is_shut_down or executor._backend.ledger._is_shut):
            await asyncio.sleep(0.001)


@pytest.mark.parametrize("kind", ["client", "options", "local"])
async def test_leaving_the_block_waits_for_the_jobs_while_the_loop_runs_on(client, shared, kind):
    gate = shared.channel()
    executor = {"client": Client, "options": client.options, "local": lambda: Client.local(1)}[kind]()

    async def open_the_gate():
        await refuses_more(executor)
        gate.tell()

    async with asyncio.TaskGroup() as tasks, executor as entered:
        tasks.create_task(open_the_gate())
        job = entered.command(sh(f"{gate.wait}; echo done"))
    assert job.result(0).stdout == b"done\n"
    with pytest.raises(RuntimeError, match="shut down"):
        executor.submit(abs, 1)
    assert await client.submit(abs, -1) == 1


@pytest.mark.parametrize("where", ["in the block", "while leaving"])
@pytest.mark.parametrize("kind", ["client", "options", "local"])
async def test_cancelling_the_task_does_what_ctrl_c_does(client, shared, kind, where):
    executor = {"client": Client, "options": client.options, "local": lambda: Client.local(1)}[kind]()
    jobs = []

    async def use():
        async with executor:
            jobs.append(executor.command(["true"], hold=True))
            if where == "in the block":
                await asyncio.Event().wait()

    task = asyncio.create_task(use())
    await (asyncio.sleep(0) if where == "in the block" else refuses_more(executor))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    if kind == "local":
        assert not os.path.exists(executor._backend._cluster.locator.folder)
    else:
        assert shared.show(jobs[0].id)["state"] == "held"
        shared.ask("cancel", jobs[0].id)


async def test_an_error_in_the_block_waits_for_the_other_jobs_even_if_it_is_a_cancelled_job(shared):
    with pytest.raises(asyncio.CancelledError):
        async with Client() as client:
            (held := client.command(["true"], hold=True)).cancel()
            other = client.command(["true"])
            await held
    assert other.result(0).returncode == 0


def test_ctrl_c_ends_asyncio_run_and_cancels_only_the_job_that_was_awaited(shared):
    code = """
        import asyncio

        async def main():
            async with Client() as client:
                jobs = [client.command(["true"], hold=True) for _ in range(2)]
                asyncio.get_running_loop().call_soon(lambda: print(*(job.id for job in jobs), flush=True))
                await jobs[0]

        try:
            asyncio.run(main(), debug=False)
        except KeyboardInterrupt:
            pass
    """
    program = start_program(shared, code)
    jobs = program.stdout.readline().split()
    program.send_signal(signal.SIGINT)
    _, stderr = program.communicate(timeout=DEADLINE)
    assert stderr == "actorsched: unfinished jobs go on (1); `actorsched jobs` lists them\n"
    assert [shared.show(job)["state"] for job in jobs] == ["cancelled", "held"]
    shared.ask("cancel", jobs[1])
