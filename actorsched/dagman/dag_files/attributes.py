"""The DAG commands that set something on a node, such as RETRY. Each is read once, and then applied."""

from collections.abc import Callable

from actorsched.dagman.dag_files.commands import DagCommand, keyword
from actorsched.dagman.text import integer
from actorsched.dagman.workflow import DagNode, Role, Script, Variable

Setter = Callable[[DagNode], None]
Setting = tuple[str, Setter | None]  # This is the name of the node, and what to do to it.

NOT_FOR_FINAL = frozenset({"RETRY", "ABORT_DAG_ON", "PRIORITY", "CATEGORY", "DONE"})
_STREAMS = {"STDOUT": (1,), "STDERR": (2,), "ALL": (1, 2)}
_SCRIPT = "SCRIPT [DEFER code seconds] [DEBUG file STDOUT|STDERR|ALL] PRE|POST|HOLD node program arguments"


def _sets(**fields: object) -> Setter:
    def apply(node: DagNode) -> None:
        for name, value in fields.items():
            setattr(node, name, value)

    return apply


def _script(command: DagCommand) -> Setting:
    words, defer, debug = command.words, None, None
    while len(words) > 3 and (option := words[0].upper()) in ("DEFER", "DEBUG"):
        if option == "DEFER":
            code = integer(words[1], "the exit code of DEFER", command.place)
            defer = code, integer(words[2], "the time of DEFER", command.place, 0)
        elif streams := _STREAMS.get(words[2].upper()):
            debug = words[1].strip("\"'"), streams
        else:
            raise command.malformed(_SCRIPT)
        words = words[3:]
    if len(words) < 3 or (kind := words[0].lower()) not in ("pre", "post", "hold"):
        raise command.malformed(_SCRIPT)
    script = Script(tuple(words[2:]), command.place, defer, debug)
    return words[1], None if kind == "hold" else _sets(**{kind: script})


def _with_option(command: DagCommand, option: str, form: str) -> tuple[str, str, str | None]:
    match command.words:
        case [name, value]:
            return name, value, None
        case [name, value, word, other] if keyword(word) == option:
            return name, value, other
    raise command.malformed(form)


def _retry(command: DagCommand) -> Setting:
    name, count, unless = _with_option(command, "UNLESS_EXIT", "RETRY node count [UNLESS-EXIT code]")
    code = None if unless is None else integer(unless, "the code of UNLESS-EXIT", command.place)
    return name, _sets(retries=integer(count, "the count of RETRY", command.place, 0), unless_exit=code)


def _abort(command: DagCommand) -> Setting:
    name, value, returned = _with_option(command, "RETURN", "ABORT-DAG-ON node value [RETURN code]")
    code = None if returned is None else integer(returned, "the code of RETURN", command.place, 0, 255)
    return name, _sets(abort_on=(integer(value, "the value of ABORT-DAG-ON", command.place), code))


def _pair(command: DagCommand, what: str) -> list[str]:
    if len(command.words) != 2:
        raise command.malformed(f"{command.keyword} node {what}")
    return command.words


def _pre_skip(command: DagCommand) -> Setting:
    name, code = _pair(command, "code")
    return name, _sets(pre_skip=integer(code, "the code of PRE_SKIP", command.place, 1, 255))


def _priority(command: DagCommand) -> Setting:
    name, value = _pair(command, "number")
    return name, _sets(priority=integer(value, "PRIORITY", command.place))


def _category(command: DagCommand) -> Setting:
    name, category = _pair(command, "name")
    return name, _sets(category=category)


def _done(command: DagCommand) -> Setting:
    if len(command.words) != 1:
        raise command.malformed("DONE node")
    return command.words[0], _sets(done=True)


def _variables(command: DagCommand) -> Setting:
    words = command.words
    has_mode = len(words) > 2 and words[1].upper() in ("PREPEND", "APPEND") and words[2][0] != "="
    append = words[1].upper() == "APPEND" if has_mode else None
    found = [Variable(name, value, append, command.place) for name, value in command.pairs(1 + has_mode)]
    if not found:
        raise command.malformed('VARS node [PREPEND|APPEND] name="value" ...')
    for variable in found:
        if variable.name.lower().startswith("queue"):
            raise command.mistake(f"a name in VARS may not begin with queue, as {variable.name} does")
    return words[0], lambda node: node.variables.extend(found)


def _save_point(command: DagCommand) -> Setting:
    if not 1 <= len(command.operands()) <= 2:
        raise command.malformed("SAVE_POINT_FILE node [file]")
    return command.words[0], None


READERS: dict[str, Callable[[DagCommand], Setting]] = {
    "SCRIPT": _script,
    "RETRY": _retry,
    "ABORT_DAG_ON": _abort,
    "PRE_SKIP": _pre_skip,
    "PRIORITY": _priority,
    "CATEGORY": _category,
    "DONE": _done,
    "VARS": _variables,
    "SAVE_POINT_FILE": _save_point,
}


def check_role(command: DagCommand, node: DagNode) -> None:
    if node.role is Role.FINAL and command.keyword in NOT_FOR_FINAL:
        raise command.mistake(f"the FINAL node {node.name} cannot take {command.keyword.replace('_', '-')}")
