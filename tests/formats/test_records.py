"""What is stored keeps up with the types in memory, and does not change with them."""

import contextlib
import sqlite3

import pytest
from msgspec import inspect, msgpack

from actorsched.nodes.distributor.store import records, schema, tables
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.specs import Options, Spec
from actorsched.nodes.scheduling.records import JobRow


def fields(kind, path=""):
    """The paths of all its fields, at any depth."""
    match kind:
        case inspect.StructType():
            own = {f"{path}.{it.name}": it.type for it in kind.fields}
            return own.keys() | {it for name, inner in own.items() for it in fields(inner, name)}
        case inspect.UnionType(types=inner) | inspect.TupleType(item_types=inner):
            return {it for each in inner for it in fields(each, path)}
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            return fields(inner, path)
    return set()


@pytest.mark.parametrize("kind", records.STORED_AS, ids=lambda it: it.__name__)
def test_each_field_has_one_in_the_stored_record(kind):
    assert fields(inspect.type_info(kind)) == fields(inspect.type_info(records.STORED_AS[kind]))


@pytest.mark.parametrize(("kind", "table"), [(JobRow, tables.JOBS), (AttemptInfo, tables.ATTEMPTS)])
def test_each_field_of_a_row_has_a_column(kind, table):
    assert set(kind.__struct_fields__) == set(table.columns)


def test_a_record_is_a_map_of_what_differs_from_the_defaults():
    spec = Spec("name", ("echo",), "/home", output="log")
    stored = {"name": "name", "argv": ["echo"], "cwd": "/home", "output": "log"}
    assert msgpack.decode(records.pack(spec)) == stored
    assert records.unpack(msgpack.encode(dict(reversed(stored.items()))), Spec) == spec
    assert records.unpack(msgpack.encode({"retries": 2}), Options) == Options(retries=2)


def test_checksums_are_those_of_the_files_that_exist():
    assert tables.checksum(1 << 40, -1, 0.5, "é", b"\0", None) == 410149174


@pytest.mark.parametrize("at", [1, 1.0, -0.0, 1e300])
@pytest.mark.parametrize("name", ["", "12", "a\0b", "\udcff"])
def test_values_that_sqlite_could_give_back_differently_are_not_taken_for_damage(at, name):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.create_function("checksum", -1, tables.checksum)
        database.executescript(schema.TABLES)
        tables.insert(database, tables.PUBLISHED, [("topic", name, at, b"")])
        tables.verify(database, tables.PUBLISHED)
        assert [row[2] for row in tables.select(database, tables.PUBLISHED)] == [at]
