"""How a client lives and ends with the program that made it."""

import os
import signal

import pytest

from actorsched import ActorschedError, BadInput, Client, NoDistributor
from actorsched.nodes.protocol.up_files import recorded_supervisor
from tests.client.support import run_program, sh, start_program
from tests.harness import DEADLINE, until


def cancel_all(cluster, name):
    """How many there were."""
    count = len(cluster.json("jobs", "--name", name, "--state", "held"))
    cluster.ask("cancel", "--name", name)
    return count


@pytest.mark.parametrize("ending", ["", "sys.exit(0)", "del client", "client.shutdown(wait=False)"])
def test_the_end_of_the_program_makes_every_submit_durable_and_is_silent(shared, ending):
    code = f"""
        client = Client()
        for _ in range(int(sys.argv[1])):
            client.command(["true"], name="left", hold=True).add_done_callback(lambda job: job.result())
        {ending}
    """
    count = 1 if ending else 2500
    run_program(shared, code, count)
    assert cancel_all(shared, "left") == count


def test_so_does_the_end_of_a_multiprocessing_child(shared):
    code = """
        import multiprocessing
        def submit():
            global client
            client = Client()
            for _ in range(100):
                client.command(["true"], name="child", hold=True)
        child = multiprocessing.get_context("fork").Process(target=submit)
        child.start()
        child.join()
    """
    run_program(shared, code)
    assert cancel_all(shared, "child") == 100


def test_a_forked_child_is_told_to_make_its_own_client_and_leaves_its_parents_alone(shared):
    code = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        with Client() as client:
            large = client.command(["head", "-c", 3_000_000, "/dev/zero"]).result()
            held = client.command(["true"], hold=True)
            assert held.id
            if not os.fork():
                warnings.simplefilter("ignore", ResourceWarning)  # The parent's sockets.
                for misuse in lambda: client.command(["true"]), held.result, held.cancel:
                    try:
                        misuse()
                    except RuntimeError as error:
                        print("fork" in str(error))
                print(len(large.stdout), Client().command(["echo", "child"]).result().stdout)
                sys.exit()
            print(os.wait()[1], held.cancel(), len(large.stdout))
    """
    assert run_program(shared, code) == "True\n" * 3 + "3000000 b'child\\n'\n0 True 3000000\n"


def test_ctrl_c_leaves_the_with_block_at_once_and_says_that_the_jobs_go_on(shared):
    code = """
        try:
            with Client() as client:
                print(client.command(["true"], name="on", hold=True).id, flush=True)
                client.shutdown()
        except KeyboardInterrupt:
            pass
    """
    program = start_program(shared, code)
    program.stdout.readline()
    program.send_signal(signal.SIGINT)
    _, stderr = program.communicate(timeout=DEADLINE)
    assert stderr == "actorsched: unfinished jobs go on (1); `actorsched jobs` lists them\n"
    assert cancel_all(shared, "on") == 1


@pytest.mark.parametrize("wait", ["client.shutdown()", "job.result()", "job.exception(3600)"])
def test_ctrl_c_ends_a_wait_even_if_it_does_not_wake_the_thread(shared, wait):
    """That is so when the signal comes just before the thread blocks."""
    code = f"""
        import _thread, threading
        try:
            with Client() as client:
                (job := client.command(["true"], name="unwoken", hold=True)).id
                threading.Timer(0.2, _thread.interrupt_main).start()
                {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert start_program(shared, code).communicate(timeout=DEADLINE)[0] == "interrupted\n"
    assert cancel_all(shared, "unwoken") == 1


def test_clients_and_jobs_leave_no_threads_descriptors_or_objects_behind(shared):
    code = """
        import gc, psutil, threading
        from concurrent.futures import wait
        def use(clients):
            for _ in range(clients):
                with Client() as client:
                    client.command(["true"], array="1-2").add_done_callback(lambda job: client)
                Client().command(["false"]).exception()  # Dropped, never shut down.
            del client
            while len(threads := threading.enumerate()) > 1:
                gc.collect()
                threads[1].is_alive() and threads[1].join(0.05)
            gc.collect()
            return psutil.Process().num_fds(), sum(type(it).__name__ == "Backend" for it in gc.get_objects())
        assert (before := use(1)) == (after := use(5)), (before, after)
        with Client() as client:
            wait([client.command(["true"]) for _ in range(200)])
            gc.collect()
            print(sum(isinstance(it, Job) for it in gc.get_objects()) < 5)
    """
    assert run_program(shared, code) == "True\n"


def test_a_local_cluster_runs_jobs_and_their_output_outlives_it(cluster):
    code = """
        with Client.local(slots=3) as client:
            large = client.command(["head", "-c", 3_000_000, "/dev/zero"], slots=3)
            array = client.command("seq {index}00000; false", shell=True, array="1-2")
        print(os.listdir(os.environ["TMPDIR"]), len(large.result().stdout))
        print([len(it.stdout.split()) for it in array.exception().results])
    """
    assert run_program(cluster, code) == "[] 3000000\n[100000, 200000]\n"
    assert not cluster.processes()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, None], ids=["Ctrl-C", "kill", "exit"])
def test_a_local_cluster_ends_with_its_program(cluster, ending):
    started, gate = cluster.channel(), cluster.channel()
    code = """
        client = Client.local(slots=1)
        client.command(["sh", "-c", sys.argv[1]])
        os.read(os.open(sys.argv[2], os.O_RDONLY), 1)
    """
    program = start_program(cluster, code, f"{started.say()}; sleep 100", gate.path)
    started.hear()
    gate.tell() if ending is None else os.killpg(program.pid, ending)
    _, said = program.communicate(timeout=DEADLINE)
    assert ending or "so do its unfinished jobs (1)" in said
    until(lambda: not cluster.processes() and not os.listdir(cluster.tmp), "the cluster to go")


def test_jobs_fail_and_shutdown_returns_if_a_local_cluster_dies(cluster, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(cluster.tmp))
    started = cluster.channel()
    with Client.local(slots=1) as client:
        job = client.command(sh(f"{started.say()}; sleep 100"))
        started.hear()
        [folder] = cluster.tmp.glob("actorsched-local-*")
        os.kill(recorded_supervisor(str(folder)).pid, signal.SIGKILL)
        with pytest.raises(NoDistributor, match="local cluster has ended"):
            job.result(DEADLINE)
        for use in lambda: client.command(["true"]), lambda: client.job(job.id):
            with pytest.raises(ActorschedError, match="local cluster has ended"):
                use()
    assert not folder.exists()


def test_a_local_cluster_needs_a_slot():
    with pytest.raises(BadInput, match="slots takes a number from 1"):
        Client.local(slots=0)


def test_a_client_that_is_shut_down_as_it_connects_leaves_no_socket_open(running):
    program = """
    import time
    for tenths in range(60):
        client = Client()
        time.sleep(tenths / 10_000)  # The shutdown so meets each part of the handshake.
        client.shutdown()
    print("done")
    """
    assert run_program(running, program) == "done\n"
