"""Reasons as data: their words, their stored form, and those that other releases have made."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.actors import codec
from actorsched.nodes.distributor.store.records import pack_reason, unpack_reason
from actorsched.nodes.protocol import ids, reason_sentences, reasons
from actorsched.nodes.protocol.reasons import JobReason

FACTS = sorted({fact for kind in reasons.KINDS.values() for fact in kind.facts})
PLAIN = st.one_of(
    st.none(),
    st.booleans(),
    st.text(),
    st.integers(-(1 << 62), 1 << 62),
    st.floats(allow_nan=False, allow_infinity=False),
)


def reasons_with(facts):
    def of_a_kind(kind):
        return st.builds(
            JobReason, st.just(kind.name), st.fixed_dictionaries(dict.fromkeys(kind.facts, facts))
        )

    unknown = st.builds(JobReason, st.text(), st.dictionaries(st.sampled_from(FACTS), facts, max_size=3))
    return st.sampled_from(list(reasons.KINDS.values())).flatmap(of_a_kind) | unknown


ANY_REASON = reasons_with(PLAIN | reasons_with(PLAIN))


@given(ANY_REASON)
def test_any_reason_has_words_and_comes_back_from_the_wire_and_the_store(reason):
    assert codec.decode(codec.encode(reason), JobReason) == reason
    assert unpack_reason(pack_reason(reason)) == reason
    assert isinstance(str(reason), str)


def test_a_reason_is_stored_as_its_kind_and_facts():
    reason = reasons.retrying(1, 2, reasons.exit_code(3))
    cause = {"kind": "exit_code", "facts": {"status": 3}}
    stored = {"kind": "retrying", "facts": {"retry": 1, "retries": 2, "cause": cause}}
    assert json.loads(pack_reason(reason)) == stored
    assert str(reason) == "retry 1 of 2: exited with code 3"
    assert reason.includes(reasons.exit_code) and not reason.is_a(reasons.exit_code)


def test_a_file_name_that_is_not_utf_8_is_stored_with_escapes():
    assert str(unpack_reason(pack_reason(reasons.cannot_start("no caf\udce9")))) == r"no caf\xe9"


def test_a_kind_of_a_later_release_is_shown_with_its_facts():
    assert str(JobReason("licence_expired", {"name": "matlab"})) == "licence expired (name matlab)"


def test_a_job_that_says_the_words_of_another_kind_does_not_get_that_kind():
    reason = reasons.call_failed("ValueError: exited with code 1, past its memory limit of 1 GiB")
    assert not reason.includes(reasons.exit_code, reasons.memory_limit)


@pytest.mark.parametrize(
    ("sentence", "kind", "facts"),
    [
        ("exited with code 3", "exit_code", {"status": 3}),
        ("killed by SIGKILL; its checkpoint was not kept, as it is a folder", "killed", {"status": -9}),
        ("it depends on job 4.2, which failed", "dependency_failed", {"job": ids.parse("4.2")[0]}),
        ("it depends on job 4, which was cancelled", "dependency_failed", {"job": ids.parse("4")[1]}),
        ("reached its time limit of 5 s", "time_limit", {}),
        ("killed: it used 2.0 GiB, past its memory limit of 1.0 GiB", "memory_limit", {}),
        ("killed by the kernel, as the machine ran out of memory", "sentence", {}),
    ],
)
def test_a_sentence_of_the_first_release_gets_its_kind(sentence, kind, facts):
    assert reason_sentences.upgrade(sentence) == JobReason(kind, {"words": sentence, **facts})


@given(st.text() | st.from_regex(r"(exited with code|killed by|it depends on job) [\w.]{1,25},?"))
def test_a_sentence_of_the_first_release_keeps_its_words(sentence):
    assert str(reason_sentences.upgrade(sentence)) == sentence


def test_the_names_of_kinds_and_facts_never_change():
    now = {name: " ".join(kind.facts) for name, kind in reasons.KINDS.items()}
    assert PINNED.items() <= now.items()


PINNED = {
    "waits_for_filesystem": "path", "waits_for_room": "folder", "cannot_start": "problem", "failed": "",
    "exit_code": "status", "killed": "status", "time_limit": "seconds",
    "memory_limit": "used limit is_reused", "machine_out_of_memory": "", "call_failed": "problem",
    "died_in_call": "status", "died_with_open_files": "status", "no_python_process": "problem",
    "checkpoint_not_kept": "cause problem", "cancelled": "", "being_cancelled": "", "moved": "worker",
    "drained_now": "place problem", "node_fault": "problem cause", "worker_left": "worker how",
    "worker_lost": "worker how", "perhaps_unstarted": "cause", "after_freeze": "cause", "replaced": "",
    "actor_crashed": "error", "requeued": "cause", "retrying": "retry retries cause",
    "refunded": "worker cause", "in_doubt": "worker cause", "waits_for_another_worker": "cause",
    "only_once": "cause", "too_many_losses": "losses cause", "outlasts_workers": "",
    "trips_checks": "problem places", "trips_checks_again": "problem", "deadlock": "lack holder",
    "waits_for_job": "job", "dependency_failed": "job state", "dependency_forgotten": "job last",
    "member_forgotten": "job", "needs_were_lost": "", "state_was_lost": "",
    "needs_python": "version theirs", "needs_newer_release": "capabilities", "needs_label": "label among",
    "needs_resource": "resource amount most among hint", "needs_several_mig": "resource amount",
    "needs_time": "seconds most among", "needs_full_allocation": "", "drained": "place problem",
    "paused": "place problem", "passed_over": "place problem", "others_too": "cause count",
}  # fmt: skip
