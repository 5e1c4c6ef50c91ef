"""Takes the place of the `print(main())` that ends a research script."""

import os
import shutil
from pathlib import Path

WAYS = {"first": {}, "second": {}, "reused": {"reuse": True}}


def run(main):
    """Leaves, in a folder for each way of running it, the value and the files that it has written."""
    reports = Path(os.environ["REPORTS"])
    if "DIRECTLY" in os.environ:
        (reports / "direct.value").write_text(repr(main()))
        return
    import actorsched

    shutil.copytree(".", reports / "before")
    with actorsched.Client() as client:
        for way in os.environ["WAYS"].split():
            value = client.options(**WAYS[way]).submit(main).result()
            (reports / f"{way}.value").write_text(repr(value))
            shutil.copy(os.environ["FORKED_WITH"], reports / f"{way}.modules")
            shutil.copytree(".", reports / way)
            for path in Path().iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            shutil.copytree(reports / "before", ".", dirs_exist_ok=True)
