"""Builds a workflow from the commands of its DAG files."""

import os
from collections.abc import Mapping

from msgspec import Struct, field

from actorsched.dagman import graph, settings, text
from actorsched.dagman.dag_files import attributes
from actorsched.dagman.dag_files.commands import DagCommand, Files, below, keyword, splice_operands
from actorsched.dagman.running import script_macros
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.submit_files.words import split_environment
from actorsched.dagman.text import Absent, Mistake, Place, Unsupported
from actorsched.dagman.workflow import DagNode, Inline, Role, Workflow

_ROLES = {
    "JOB": Role.JOB,
    "NODE": Role.JOB,
    "FINAL": Role.FINAL,
    "SERVICE": Role.SERVICE,
    "SUBDAG": Role.SUBDAG,
}
_IGNORED = frozenset({"DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG", "SET_JOB_ATTR"})
_PINS = "is not supported; join the splices with PARENT and CHILD"
_REFUSED = {
    "PROVISIONER": "is not supported; make it a JOB that is the parent of the others",
    "WEAK": "dependencies are not supported; give the parent a POST script that always succeeds",
    "TOLERANCE": "is not supported; let a POST script judge $EXIT_CODES instead",
    "REJECT": "declares that this file must not be run",
    "DATA": "nodes are not supported, nor by HTCondor any more; make it a JOB",
    "CONNECT": _PINS,
    "PIN_IN": _PINS,
    "PIN_OUT": _PINS,
}
_KNOWN = {*_ROLES, *_IGNORED, *attributes.READERS, "PARENT", "MAXJOBS", "CONFIG", "ENV", "SPLICE", "INCLUDE"}


class _Ends(Struct):
    """These are a splice's nodes without parents and without children. Once used, each is one join."""

    first: list[int]
    last: list[int]


class _DagScope(Struct):
    """It is one DAG file or splice, with what it includes."""

    prefix: str
    folder: str
    is_splice: bool
    nodes: dict[str, int] = field(default_factory=dict)
    splices: dict[str, _Ends] = field(default_factory=dict)
    descriptions: dict[str, Inline] = field(default_factory=dict)
    parents: set[str] = field(default_factory=set)
    children: set[str] = field(default_factory=set)

    def category(self, name: str) -> str:
        return name if name.startswith("+") else self.prefix + name


def read(request: DagRequest, environment: Mapping[str, str], absent: list[Absent] | None = None) -> Workflow:
    """It raises Mistake. Given the list `absent`, a missing CONFIG file goes there instead."""
    reader = _DagReader(request)
    workflow = reader.read()
    config: tuple[str, Place | None] | None = workflow.config
    if request.config:
        if config and os.path.realpath(config[0]) != os.path.realpath(request.config):
            raise Mistake(config[1], "CONFIG names another file than -config does; give only one")
        config = request.config, None
    workflow.environment |= request.environment
    try:
        workflow.settings, keys = settings.choose(config, environment, request)
    except Absent as error:
        if absent is None:
            raise
        absent.append(error)
    else:
        workflow.ignored |= dict.fromkeys(keys)
    if workflow.settings.use_strict:
        script_macros.check(workflow.nodes)
    graph.refuse_cycles(workflow.nodes)
    return workflow


class _DagReader:
    def __init__(self, request: DagRequest) -> None:
        self._request, self._files = request, Files()
        self._workflow = Workflow(list(request.files))
        self._nodes = self._workflow.nodes
        self._final: DagNode | None = None
        self._number = ""

    def read(self) -> Workflow:
        request = self._request
        for number, path in enumerate(request.files):
            # DAGMan tells the files apart in the same way.
            self._number = f"{number}." if len(request.files) > 1 else ""
            folder = os.path.dirname(path) if request.use_dag_dir else request.folder
            self._read_file(path, _DagScope("", folder, is_splice=False), None)
        return self._workflow

    def _read_file(self, path: str, scope: _DagScope, named_at: Place | None) -> None:
        rest, declared = [], []
        for command in self._files.commands(path, scope.folder, named_at):
            if command.keyword in _ROLES or command.keyword == "SPLICE":
                declared.append(command)
            elif command.keyword == "SUBMIT_DESCRIPTION":
                if command.inline is None or len(command.words) != 2:
                    raise command.malformed("SUBMIT-DESCRIPTION name {")
                scope.descriptions[command.words[0]] = command.inline
            elif advice := _REFUSED.get(command.keyword):
                raise Unsupported(command.place, f"{command.keyword} {advice}")
            elif command.keyword in _KNOWN:
                rest.append(command)
            else:
                raise _unknown(command)
        for command in declared:
            (self._splice if command.keyword == "SPLICE" else self._declare)(command, scope)
        for command in rest:
            self._obey(command, scope)

    def _claim(self, name: str, command: DagCommand, scope: _DagScope) -> str:
        """It returns the full name."""
        if "+" in name or keyword(name) in ("PARENT", "CHILD", "ALL_NODES"):
            raise command.mistake(f"{name} cannot be a name: PARENT, CHILD, ALL_NODES and + are reserved")
        if name in scope.nodes or name in scope.splices:
            first = f", at {self._nodes[scope.nodes[name]].place}" if name in scope.nodes else ""
            raise command.mistake(f"the name {name} is already taken{first}")
        return scope.prefix + self._number + name

    def _declare(self, command: DagCommand, scope: _DagScope) -> None:
        role = _ROLES[command.keyword]
        skip = 2 if role is Role.SUBDAG else 1
        form = "SUBDAG EXTERNAL" if role is Role.SUBDAG else command.keyword
        form += " name file [DIR folder] [NOOP] [DONE]"
        operands = command.operands(skip)
        if not operands or (role is Role.SUBDAG and command.words[0].upper() != "EXTERNAL"):
            raise command.malformed(form)
        name = command.words[skip - 1]
        node = DagNode(self._claim(name, command, scope), role, command.place, folder=scope.folder)
        options = iter(operands[1:])
        for option in map(str.upper, options):
            if option == "DIR" and (folder := next(options, None)) is not None:
                if self._request.use_dag_dir:
                    raise command.mistake("DIR cannot be used together with -usedagdir")
                node.folder = below(scope.folder, folder)
            elif option == "NOOP":
                node.noop = True
            elif option == "DONE" and role is not Role.FINAL:
                node.done = True
            else:
                raise command.malformed(form.removesuffix(" [DONE]") if role is Role.FINAL else form)
        named = None if role is Role.SUBDAG else scope.descriptions.get(operands[0])
        node.source = command.inline or named or below(node.folder, operands[0])
        if role is Role.FINAL:
            if scope.is_splice:
                raise command.mistake("a splice cannot have a FINAL node; move it to the outer DAG")
            if self._final is not None:
                raise command.mistake(f"there is already a FINAL node, at {self._final.place}")
            self._final = node
        scope.nodes[name] = len(self._nodes)
        self._nodes.append(node)

    def _splice(self, command: DagCommand, outer: _DagScope) -> None:
        name, file, folder = splice_operands(command)
        inner = _DagScope(
            self._claim(name, command, outer) + "+", below(outer.folder, folder), is_splice=True
        )
        self._read_file(below(inner.folder, file), inner, command.place)
        own = [(member, at) for member, at in inner.nodes.items() if self._nodes[at].is_ordinary]
        first = [at for member, at in own if member not in inner.children]
        last = [at for member, at in own if member not in inner.parents]
        for member, ends in inner.splices.items():
            first += ends.first if member not in inner.children else []
            last += ends.last if member not in inner.parents else []
        outer.splices[name] = _Ends(first, last)

    def _obey(self, command: DagCommand, scope: _DagScope) -> None:
        if command.keyword in attributes.READERS:
            self._set(command, scope)
        elif command.keyword == "PARENT":
            self._connect(command, scope)
        elif command.keyword == "MAXJOBS":
            if len(command.words) != 2:
                raise command.malformed("MAXJOBS category number")
            limit = text.integer(command.words[1], "MAXJOBS", command.place, 0)
            self._workflow.limits[scope.category(command.words[0])] = limit
        elif command.keyword in _IGNORED:
            self._workflow.ignored[command.keyword] = None
        elif not scope.is_splice:
            (self._config if command.keyword == "CONFIG" else self._environment)(command, scope)

    def _set(self, command: DagCommand, scope: _DagScope) -> None:
        name, apply = attributes.READERS[command.keyword](command)
        if name not in scope.nodes and keyword(name) == "ALL_NODES":
            nodes = [node for at in scope.nodes.values() if (node := self._nodes[at]).is_ordinary]
        else:
            nodes = [self._nodes[self._find(name, command, scope)]]
            attributes.check_role(command, nodes[0])
        if apply is None:
            self._workflow.ignored["SCRIPT HOLD" if command.keyword == "SCRIPT" else command.keyword] = None
            return
        for node in nodes:
            apply(node)
            if command.keyword == "CATEGORY":
                node.category = scope.category(command.words[1])

    def _find(self, name: str, command: DagCommand, scope: _DagScope) -> int:
        if (at := scope.nodes.get(name)) is not None:
            return at
        if name in scope.splices:
            raise command.mistake(f"{name} is a splice, which cannot take {command.keyword}; use a SUBDAG")
        if name.partition("+")[0] in scope.splices:
            raise command.mistake(f"{name} is inside a splice, and can be named only in the splice's file")
        hint = "; a comment needs a line of its own" if name[0] == "#" else text.suggestion(name, scope.nodes)
        raise command.mistake(f"there is no node {name}{hint}")

    def _connect(self, command: DagCommand, scope: _DagScope) -> None:
        words = command.words
        middle = next((at for at, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not 0 < middle < len(words) - 1:
            raise command.malformed("PARENT nodes CHILD nodes")
        parents = self._members(words[:middle], command, scope, as_parent=True)
        children = self._members(words[middle + 1 :], command, scope, as_parent=False)
        if not (parents and children):  # A splice is empty.
            return
        scope.parents.update(words[:middle])
        scope.children.update(words[middle + 1 :])
        if len(parents) > 1 and len(children) > 1:
            children = [self._join([], children, command.place)]
        for at in parents:
            self._nodes[at].children += children

    def _members(self, names: list[str], command: DagCommand, scope: _DagScope, as_parent: bool) -> list[int]:
        found = []
        for name in names:
            if (ends := scope.splices.get(name)) is None:
                found.append(at := self._find(name, command, scope))
                if not (node := self._nodes[at]).is_ordinary:
                    raise command.mistake(f"the {node.role.name} node {name} can have no parents or children")
            elif as_parent:
                ends.last = [self._join(ends.last, [], command.place)] if len(ends.last) > 1 else ends.last
                found += ends.last
            else:
                ends.first = (
                    [self._join([], ends.first, command.place)] if len(ends.first) > 1 else ends.first
                )
                found += ends.first
        return found

    def _join(self, parents: list[int], children: list[int], place: Place) -> int:
        for at in parents:
            self._nodes[at].children.append(len(self._nodes))
        self._nodes.append(DagNode("", Role.JOIN, place, children=children))
        return len(self._nodes) - 1

    def _config(self, command: DagCommand, scope: _DagScope) -> None:
        if len(operands := command.operands()) != 1:
            raise command.malformed("CONFIG file")
        path, before = below(scope.folder, operands[0]), self._workflow.config
        if before and os.path.realpath(before[0]) != os.path.realpath(path):
            raise command.mistake(f"a DAG has one CONFIG file, and {before[1]} names another")
        self._workflow.config = path, command.place

    def _environment(self, command: DagCommand, _: _DagScope) -> None:
        """GET needs nothing done, as the whole environment is kept."""
        if len(command.words) < 2 or (action := command.words[0].upper()) not in ("SET", "GET"):
            raise command.malformed("ENV SET NAME=value;NAME=value` or `ENV GET NAME NAME")
        if action == "SET":
            self._workflow.environment |= split_environment(command.after(1), command.place)


def _unknown(command: DagCommand) -> Mistake:
    hint = text.suggestion(word := command.line.split(" ")[0][:80], sorted(_KNOWN))
    if not hint and "=" in command.line:
        hint = "; is this a submit description, and not a DAG file?"
    return command.mistake(f"there is no DAG command {word!r}{hint}")
