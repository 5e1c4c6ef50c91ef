import subprocess

import pytest

from tests.distributor.support import Api
from tests.harness import require_program

LOCK_SHIM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

enum { F_SETLK = 6, F_SETLKW = 7 };

#define REPLACE(name) int name(int descriptor, int command, void *argument) { \\
    if (command == F_SETLK || command == F_SETLKW) \\
        return (errno = atoi(getenv("LOCK_ERRNO"))) ? -1 : 0; \\
    return ((int (*)(int, int, ...)) dlsym(RTLD_NEXT, #name))(descriptor, command, argument); \\
}
REPLACE(fcntl)
REPLACE(fcntl64)
"""


@pytest.fixture
def api(cluster):
    yield (api := Api(cluster))
    api.close()


@pytest.fixture(scope="session")
def locks_that_answer(tmp_path_factory):
    """Gives the variables under which lock calls do nothing, and fail with that errno unless it is 0."""
    require_program("gcc")
    library = tmp_path_factory.mktemp("shim") / "locks.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=LOCK_SHIM, text=True, check=True
    )
    return lambda number: {"LD_PRELOAD": str(library), "LOCK_ERRNO": str(number)}
