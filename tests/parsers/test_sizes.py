import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.sizes import read_size, show_excess, show_size
from actorsched.nodes.protocol.specs import LARGEST_MEMORY

sizes = st.integers(1 << 20, LARGEST_MEMORY)


@given(
    st.integers(1024, 60_000),
    st.sampled_from(["K", "M", "G", "T"]),
    st.sampled_from(["{}{}", "{} {}B", " {}.0{}iB\n"]),
    st.sampled_from([str, str.lower, str.upper]),
)
def test_every_spelling_of_a_unit_is_a_power_of_1024(number, unit, form, case):
    assert read_size(case(form.format(number, unit)), "--memory") == number << 10 * " KMGT".index(unit)


@given(sizes)
def test_a_size_as_shown_reads_back_nearly_the_same(size):
    assert read_size(size, "--memory") == size
    assert read_size(show_size(size), "--memory") == pytest.approx(size, rel=0.05, abs=1 << 19)


@given(sizes, st.integers(1, 1 << 31))
def test_a_size_past_a_limit_never_reads_the_same_as_it(limit, excess):
    assert len(set(show_excess(limit + excess, limit))) == 2


@given(st.text("0123456789.-e KMGTiB\0é", max_size=8) | st.integers())
def test_anything_gives_a_usable_size_or_a_sentence(value):
    try:
        size = read_size(value, "--memory")
    except BadInput as error:
        assert str(error).startswith("--memory takes a size") and repr(value) in str(error)
    else:
        assert 1 << 20 <= size <= LARGEST_MEMORY


@pytest.mark.parametrize("value", ["4000", 4000, "", "-1G", "0G", "1K", "1e3M", "4 GG", "nanG", True, 4e9])
def test_a_size_without_a_unit_or_too_small_to_be_meant_is_refused(value):
    with pytest.raises(BadInput, match="at least 1M, with its unit"):
        read_size(value, "--memory")


def test_a_size_beyond_any_machine_names_the_limit():
    with pytest.raises(BadInput, match="at most 65536T"):
        read_size("65537T", "--memory")
