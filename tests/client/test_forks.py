"""A program forks while its client's threads are busy."""

import pytest

from tests.client.support import run_program

FORKING = """
        import faulthandler, multiprocessing, threading, time, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")

        def in_child(action):
            if not (pid := os.fork()):
                faulthandler.dump_traceback_later(30, exit=True)
                action()
                os._exit(0)
            return os.waitpid(pid, 0)[1]

        def use_own_client():
            assert Client().command(["true"]).result().returncode == 0
"""


@pytest.mark.parametrize(
    "step",
    ["ssl.SSLObject.do_handshake", "ssl.SSLSocket.do_handshake", "ssl.SSLSocket.read", "socket.getaddrinfo"],
)
def test_a_child_connects_although_another_thread_was_connecting(shared, step):
    """The library's own lock is held only for microseconds, so one that is held longer stands in for it."""
    code = f"""
        import socket, ssl

        def slowly(*arguments, real={step}, lock=threading.Lock(), **keywords):
            with lock:
                if not inside.is_set():
                    inside.set()
                    time.sleep(0.2)
                return real(*arguments, **keywords)

        {step}, inside = slowly, threading.Event()
        (thread := threading.Thread(target=use_own_client)).start()
        inside.wait()
        print(in_child(use_own_client))
        thread.join()
    """
    assert run_program(shared, FORKING + code) == "0\n"


def test_a_fork_waits_for_an_import_that_a_result_has_set_off(shared):
    (shared.work / "slow_to_import.py").write_text(
        "import sys, time\n"
        "if importing := getattr(sys, 'importing', None):\n"
        "    importing.set()\n"
        "    time.sleep(0.2)\n"
        "class Box(list): pass\n"
    )
    code = """
        def make(size):
            import slow_to_import
            return slow_to_import.Box([bytes(size)])

        with Client() as client:
            for size in 1, 1 << 20:  # The session's thread loads one, and the fetcher's the other.
                sys.importing = threading.Event()
                job = client.submit(make, size)
                sys.importing.wait()
                print(in_child(lambda: __import__("slow_to_import").Box), len(job.result()[0]))
                del sys.modules["slow_to_import"]
    """
    assert run_program(shared, FORKING + code) == f"0 1\n0 {1 << 20}\n"


def test_a_lookup_of_a_name_does_a_child_no_harm_and_a_fork_waits_for_no_answer(shared):
    code = """
        from msgspec.structs import replace
        from actorsched.nodes.protocol import forks
        from actorsched.nodes.protocol.transport.access import Locator

        forks.PATIENCE = 1000
        by_name = replace(Locator.choose().read(), hosts=("localhost",)).join_string()
        with Client(join=by_name) as client:
            client.command(["true"]).result()
            warnings.simplefilter("ignore", ResourceWarning)  # The parent's sockets.
            print(in_child(sys.exit))
            held = client.options(hold=True).map(abs, [-1])
            (reader := threading.Thread(target=lambda: print(*held))).start()
            statuses = {in_child(use_own_client) for _ in range(3)}
            os.system(f"{sys.executable} -m actorsched release {held.id} >/dev/null 2>&1")
            reader.join()
            print(statuses)
    """
    assert run_program(shared, FORKING + code) == "0\n1\n{0}\n"


def test_children_that_end_in_any_way_leave_a_local_cluster_and_its_jobs_alone(shared):
    code = """
        def main():
            with Client.local(slots=1) as client, client.options(priority=1) as executor:
                os.mkfifo("gate")
                job = executor.submit(lambda: open("gate").read())
                mapped = executor.map(abs, range(3))
                fork = multiprocessing.get_context("fork")
                with fork.Pool(2) as pool:
                    pool.apply(use_own_client)
                (child := fork.Process(target=use_own_client)).start()
                child.join()
                if not (pid := os.fork()):
                    warnings.simplefilter("ignore", ResourceWarning)  # The parent's sockets.
                    sys.exit()  # Through both `with` blocks, `atexit` and the finalizers.
                print(child.exitcode, os.waitpid(pid, 0)[1])
                with open("gate", "w") as gate:
                    gate.write("open")
                print(job.result(), *mapped)

        main()
    """
    assert run_program(shared, FORKING + code) == "0 0\nopen 0 1 2\n"
