"""The small files of a state folder, and users' tables, cut short or with any byte replaced."""

import contextlib

import msgspec
import pytest

from actorsched.client.submitting import submission
from actorsched.nodes.distributor import ownership
from actorsched.nodes.protocol import pulse, up_files
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.work import Pulse
from actorsched.nodes.protocol.processes import this_process
from actorsched.nodes.protocol.transport.access import Access, Locator


def damaged(path, sound):
    for at in range(len(sound)):
        for middle in b"\xff", b"-", b'"', b"9" * 12, b"\n", None:
            path.write_bytes(sound[:at] + (b"" if middle is None else middle + sound[at + 1 :]))
            yield


def test_a_damaged_access_file_gives_an_access_or_says_how_to_mend_it(tmp_path):
    for _ in damaged(tmp_path / "access.json", msgspec.json.encode(Access(("host",), 5, "ab" * 32, "token"))):
        try:
            assert Locator(str(tmp_path)).read().port == 5
        except NoDistributor as error:
            assert "restarting the distributor mends it" in str(error)


def test_a_damaged_pulse_or_owner_file_never_gives_a_period_that_cannot_be_waited_for(tmp_path):
    for _ in damaged(tmp_path / "pulse", msgspec.json.encode(Pulse(1, 2, 10.5))):
        assert (found := pulse.read(str(tmp_path))) is None or 0 < found.period <= 300
    for _ in damaged(tmp_path / "owner.1", msgspec.json.encode(ownership.OwnerFile(this_process(), 10.5))):
        assert (found := ownership._look(str(tmp_path)).owner) is None or 0 < found.period <= 300


def test_a_damaged_record_of_a_supervisor_names_no_live_process(tmp_path):
    gone = msgspec.structs.replace(this_process(), start_ticks=1)
    for _ in damaged(tmp_path / "up.json", msgspec.json.encode(gone)):
        assert not up_files.is_up(str(tmp_path))


def test_a_damaged_table_gives_a_value_for_each_column_or_a_sentence(tmp_path):
    for _ in damaged(path := tmp_path / "t.csv", b'Title\n\nlr,name\n0.1,"a ""b"""\n0.2,c\n'):
        with contextlib.suppress(BadInput):
            new = submission.build(["echo", "{lr}"], {"each_row": path})
            assert len(new.members.values(new.members.count)) == len(new.spec.columns)


def test_a_cell_that_is_nearly_a_rule_is_a_value(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"a\n{(cell := '-' * 130_000 + 'x')}\nb\n")
    assert submission.build(["echo", "{a}"], {"each_row": path}).members.values(1) == (cell,)


@pytest.mark.parametrize("text", ["0.5\x1d", " 0.5\n"])
def test_a_share_of_a_gpu_may_have_any_blank_around_it(text):
    assert submission.build(["true"], {"gpus": text}).options.gpus == 0.5
