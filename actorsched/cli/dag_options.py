"""The options of `dag run` and `dag check`, in our spelling and in that of condor_submit_dag."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from actorsched.cli.common import together
from actorsched.nodes.protocol.errors import BadInput

if TYPE_CHECKING:
    from actorsched.dagman.settings import DagRequest

_LIMITS = {
    "max_jobs": "max_jobs_submitted",
    "max_idle": "max_jobs_idle",
    "max_pre": "max_pre_scripts",
    "max_post": "max_post_scripts",
    "always_run_post": "always_run_post",
    "auto_rescue": "auto_rescue",
}
_GIVEN_AGAIN = (
    "max_jobs",
    "max_idle",
    "max_pre",
    "max_post",
    "config",
    "priority",
    "batch_name",
    "outfile_dir",
)
# These mean nothing here. The first take a value.
_NEEDLESS_WITH_VALUE = (
    "notification",
    "include-env",
    "debug",
    "append",
    "max-hold",
    "batch-id",
    "insert-sub-file",
)
_NEEDLESS = (
    *("verbose", "import-env", "update-submit", "allow-version-mismatch", "do-recurse", "no-recurse"),
    *("suppress-notification", "dont-suppress-notification", "do-recovery"),
)


class CondorSpelling(click.Command):
    """It takes -maxjobs, -MaxJobs and -maxj for --max-jobs, as condor_submit_dag does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: param
            for param in self.params
            for name in (*param.opts, *param.secondary_opts)
            if name[:2] == "--"
        }
        known = {_plain(name): name for name in options} | {"f": "--force", "help": "--help", "h": "--help"}
        known |= {"a": "--append", "v": "--verbose"}
        spelled: list[str] = []
        words = iter(args)
        for word in words:
            name, equals, value = word.partition("=")
            if word == "--":
                spelled += word, *words
                break
            if name.startswith("-") and _plain(name):
                close = [full for plain, full in known.items() if plain.startswith(_plain(name))]
                is_short = len(close) == 1 and name[1] != "-"
                name = known.get(_plain(name)) or (close[0] if is_short else f"--{name.lstrip('-')}")
            spelled.append(name + equals + value)
            if not equals and name in options and not getattr(options[name], "is_flag", True):
                spelled += [
                    following for following in [next(words, None)] if following is not None
                ]  # It may begin with a dash.
        return super().parse_args(ctx, spelled)


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _limit(name: str, what: str) -> Any:
    return click.option(name, type=click.IntRange(0), metavar="N", help=f"At most N {what}.")


reading = together(
    click.argument("files", nargs=-1, required=True, metavar="FILE.dag"),
    click.option("--use-dag-dir", is_flag=True, help="Take paths from the DAG file's folder, not from here."),
    click.option("--config", metavar="FILE", help="Settings, as the CONFIG command names them."),
    click.option("--ignore-containers", is_flag=True, help="Run jobs without the images that they ask for."),
)
running = together(
    click.option("--force", is_flag=True, help="Run every node: put the rescue files aside."),
    click.option(
        "--do-rescue-from", type=click.IntRange(0), metavar="N", help="Start from that rescue file."
    ),
    click.option("--rescue-file", metavar="FILE", help="The same, by its name."),
    click.option("--auto-rescue", type=bool, metavar="0|1", help="Start from the latest rescue file [1]."),
    _limit("--max-jobs", "nodes with jobs queued or running [0: no limit]"),
    _limit("--max-idle", "nodes with jobs queued [1000]"),
    _limit("--max-pre", "PRE scripts at once [20]"),
    _limit("--max-post", "POST scripts at once [20]"),
    click.option(
        "--always-run-post/--dont-always-run-post", default=None, help="Even after a failed PRE script."
    ),
    click.option("--priority", type=int, metavar="N", help="Added to that of every node."),
    click.option("--batch-name", metavar="NAME", help="What its jobs' names begin with [the file's name]."),
    click.option("--insert-env", multiple=True, metavar="K=V;K=V", help="As the ENV SET command."),
    click.option("--outfile-dir", metavar="FOLDER", help="Where dagman.out goes [beside the DAG file]."),
    click.option("--no-submit", is_flag=True, help="Only check it."),
    *(
        click.option(f"--{flag}", multiple=True, hidden=True, expose_value=False)
        for flag in _NEEDLESS_WITH_VALUE
    ),
    *(click.option(f"--{flag}", is_flag=True, hidden=True, expose_value=False) for flag in _NEEDLESS),
)


def request(options: dict[str, Any], state_folder: str | None) -> DagRequest:
    from actorsched.client.submitting import submission
    from actorsched.dagman.settings import DagRequest
    from actorsched.dagman.submit_files.words import split_environment

    here = submission.folder(None)

    def path(given: str | None) -> str | None:
        return None if given is None else os.path.join(here, given.removeprefix("./"))

    if options.get("force") and (options.get("do_rescue_from") or options.get("rescue_file")):
        raise BadInput("--force runs every node, so it cannot start from a rescue file; give only one")
    environment: dict[str, str] = {}
    for entries in options.get("insert_env", ()):
        environment |= split_environment(entries, None)
    return DagRequest(
        files=tuple(dict.fromkeys(path(file) or "" for file in options["files"])),
        folder=here,
        settings={key: options[name] for name, key in _LIMITS.items() if options.get(name) is not None},
        config=path(options["config"]),
        use_dag_dir=options["use_dag_dir"],
        force=options.get("force", False),
        rescue_number=options.get("do_rescue_from") or 0,
        rescue_file=path(options.get("rescue_file")),
        priority=max(-(1 << 31), min(1 << 31, options.get("priority") or 0)),
        name=options.get("batch_name"),
        environment=environment,
        ignore_containers=options["ignore_containers"],
        log_folder=path(options.get("outfile_dir")),
        flags=_flags_to_repeat(options | {"dir": state_folder}),
    )


def _flags_to_repeat(options: dict[str, Any]) -> tuple[str, ...]:
    """It gives all the flags but those which choose where to start."""
    flags = []
    for name in *_GIVEN_AGAIN, "dir", "use_dag_dir", "ignore_containers", "always_run_post":
        if (value := options.get(name)) is not None and value is not False:
            flags += [f"--{name.replace('_', '-')}"] + [str(value)] * (value is not True)
    flags += ["--dont-always-run-post"] * (options.get("always_run_post") is False)
    return (
        *flags,
        *(word for entries in options.get("insert_env", ()) for word in ("--insert-env", entries)),
    )
