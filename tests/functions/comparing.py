"""Runs samples both directly and as calls. As a program, it takes files of samples and prints JSON.

A file has many samples, each after a line `# sample: its name`. A sample defines `work`, and `ARGS` if that
takes any. Each is a script of its own, with its own `__main__`, but they share one process to save time.
"""

import json
import re
import sys
import traceback
import types
from pathlib import Path

import actorsched

TIME = 40  # Seconds, for a sample that hangs.


def samples_in(path):
    parts = re.split(r"^# sample: (.*)\n", Path(path).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def differences(cluster, path, folder):
    """For each sample, how its call differed from running it directly."""
    program = cluster.spawn(str(path), program=[sys.executable, "-P", __file__], cwd=folder)
    output, errors = program.communicate()
    assert program.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


def compare(client, path, source):
    path.write_text(source)
    script = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    script.__file__, script.client = str(path), client
    exec(compile(source, path, "exec"), vars(script))
    args = getattr(script, "ARGS", ())
    got = client.options(time=TIME).submit(script.work, *args).result()
    expected = script.work(*args)
    return None if got == expected else f"the call gave {got!r}, and not {expected!r}"


def main(path):
    found = {}
    sys.path.insert(0, str(Path.cwd()))
    with actorsched.Client() as client:
        for number, (name, source) in enumerate(samples_in(path).items()):
            try:
                found[name] = compare(client, Path(f"sample_{number}.py").resolve(), source)
            except Exception:
                found[name] = traceback.format_exc()
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
