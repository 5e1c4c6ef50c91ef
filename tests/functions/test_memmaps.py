"""A writable memmap stays a map of its file, and no write to one is lost in silence."""

import os
import pickle
import tempfile

import joblib
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actorsched.joblib  # noqa: F401
from actorsched import JobFailed
from actorsched.client.functions.pickling import Parcel
from actorsched.nodes.protocol import calls


def fill(out, at, value):
    out[at] = value


def sent(value):
    return pickle.loads(Parcel().arguments([value], {}))[0][0]


def test_calls_fill_a_memmap_wherever_it_is_in_them(client):
    out = numpy.memmap("out", "i4", "w+", shape=7)
    jobs = [
        client.submit(fill, out, 0, 1),
        client.submit(lambda: fill(out, 1, 2)),
        client.submit(lambda it: fill(it["part"], 0, 3), {"part": out[2:]}),
        client.submit(fill, numpy.asarray(out)[::-1], 3, 4),
        client.submit(fill, client.put(out), 4, 5),
        client.submit(fill, numpy.ma.masked_array(out), 5, 6),
    ]
    for job in jobs:
        job.result()
    with joblib.parallel_config(backend="actorsched", client=client):
        joblib.Parallel()([joblib.delayed(fill)(out, 6, 7)])
    assert out.tolist() == numpy.fromfile("out", "i4").tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert client.submit(lambda it: (it.flush(), it.filename), out[1:]).result() == (None, out.filename)


steps = st.builds(slice, st.none() | st.integers(0, 3), st.none(), st.sampled_from([1, 2, -1]))


@given(st.sampled_from("CF"), st.sampled_from([0, 8, 5000]), st.tuples(steps, steps), st.booleans())
def test_any_view_shows_the_same_places_in_the_file(order, offset, slices, is_transposed):
    with tempfile.NamedTemporaryFile() as file:
        whole = numpy.memmap(file.name, "f8", "w+", offset, (4, 5), order)
        view = whole[slices].T if is_transposed else whole[slices]
        copy = sent(view)
        whole[:] = numpy.arange(20).reshape(4, 5)
        assert (type(copy), copy.tolist()) == (numpy.memmap, view.tolist())


def test_a_read_only_or_private_memmap_is_copied_so_that_it_needs_no_file(client, shared):
    numpy.save("values.npy", numpy.arange(4))
    maps = [numpy.load("values.npy", mmap_mode=mode) for mode in ("r", "c")]
    maps[1][0] = 10
    job = client.options(hold=True).submit(lambda maps: [it.sum() for it in maps], maps)
    os.remove("values.npy")
    shared.ask("release", job.id)
    assert job.result() == [6, 16]


def test_a_read_only_memmap_that_is_too_large_to_copy_is_mapped(client):
    with open("large", "wb") as file:
        file.seek(calls.LARGEST_VALUE)
        file.write(b"\7")
    job = client.submit(lambda it: (it[-1], it.flags.writeable), numpy.memmap("large", mode="r"))
    assert job.result() == (7, False)


def test_a_file_that_was_renamed_is_followed_and_one_that_was_replaced_is_refused(client, shared):
    out = numpy.memmap("out", "i4", "w+", shape=1)
    os.rename("out", "moved")
    client.submit(fill, out, 0, 1).result()
    assert out[0] == 1
    job = client.options(hold=True).submit(fill, out, 0, 2)
    numpy.zeros(1, "i4").tofile("other")
    os.rename("other", "moved")
    shared.ask("release", job.id)
    with pytest.raises(JobFailed, match="moved is gone, was replaced, or is not shared"):
        job.result()


def test_the_memmap_of_a_deleted_file_can_be_read_and_a_write_says_why_it_fails(client):
    with tempfile.TemporaryFile() as file:
        out = numpy.memmap(file, "i4", "w+", shape=2)
    out[:] = 3
    assert client.submit(sum, out).result() == 6
    error = client.submit(fill, out, 0, 1).exception()
    assert isinstance(error, ValueError)
    assert "has been deleted" in error.__notes__[0]


def test_on_another_machine_a_memmap_is_read_only(client, monkeypatch):
    out = numpy.memmap("out", "i4", "w+", shape=2)
    out[:] = 3
    here = os.uname()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result([here[0], "elsewhere", *here[2:]]))
    assert client.submit(sum, out).result() == 6
    assert "writes from two machines" in client.submit(fill, out[1:], 0, 1).exception().__notes__[0]


def test_a_returned_memmap_maps_its_file_and_outlasts_it(client):
    def make():
        (made := numpy.memmap("made", "i4", "w+", shape=2))[0] = 1
        return made

    job = client.submit(make)
    job.result()[1] = 2
    assert numpy.fromfile("made", "i4").tolist() == [1, 2]
    os.remove("made")
    assert next(client.results(job.id)).tolist() == [1, 0]
