import pytest

from jaxmodel.names import demangle, name_parts, short_name
from jaxmodel.notebook import html_table
from jaxmodel.text import csv_text, plain, quantity


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("_Z5saxpyfPKfPfi", "saxpy"),
        ("_Z6vecAddIfEvPT_S1_S1_i", "vecAdd<float>"),
        ("_ZN6memory14global_atomicsEPfii", "memory::global_atomics"),
        ("_ZN12_GLOBAL__N_11kEv", "k"),
        ("f", "f"),  # also the mangling of `float`
        ("_Zbroken", "_Zbroken"),
        ("(odd", "(odd"),
        (
            "void at::native::kernel<4, at::native::Add<float>, std::array<char*, 3>>(int)",
            "kernel<4, Add<float>, array<char*, 3>>",
        ),
        ("k" * 99, "k" * 45 + "..."),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def test_parts_of_a_name():
    assert demangle("_Z5saxpyfPKfPfi") == "saxpy(float, float const*, float*, int)"
    assert name_parts("void a::f<g(int)::b<2>>(int (*)(int))") == ("a::f", "<g(int)::b<2>>", "(int (*)(int))")


def test_text_stays_text():
    assert plain("a\x1b[2J\nb\u202e é") == "a\\x1b[2J\\nb\\u202e é"
    assert [csv_text(text) for text in ("=1+1", " @a", "a=b")] == ["'=1+1", "' @a", "a=b"]
    assert "<b>" not in html_table({"<b>": ["<b>"]}, "<b>")


def test_quantities():
    texts = [quantity(25 * 2**20, "bytes"), quantity(2.08e-5, "s"), quantity(41234.5, "count"), quantity(None, "s")]
    assert texts == ["25 MiB", "20.8 us", "41,234", "-"]
