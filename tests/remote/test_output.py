from hypothesis import given, settings
from hypothesis import strategies as st

from provisioner.remote.output import Output

PIECES = st.sampled_from([b"a", b"\n", b"\r", b"\r\n", "é".encode(), b"MAR", b"7"])


@settings(deadline=None, database=None)
@given(st.lists(PIECES).map(b"".join), st.integers(1, 9))
def test_the_lines_do_not_depend_on_how_the_stream_is_cut(body, size):
    stream = b"noiseMARK\n" + body + b"MARK42\n"
    output = Output("MARK")
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    lines = [line for chunk in chunks for line in output.feed(chunk)]
    assert lines == body.decode().splitlines()
    assert (output.text, output.exit_code) == (body.decode(), 42)


def test_a_line_that_never_ends_is_given_in_pieces():
    output = Output("MARK", keep=10)
    output.feed(b"MARK\n")
    pieces = [line for _ in range(10) for line in output.feed(b"x" * 100_000)]
    assert pieces
    assert "".join(pieces + output.feed(b"MARK0\n")) == "x" * 1_000_000


def test_bytes_that_are_not_text_are_replaced():
    assert Output("MARK").feed(b"MARK\n\xff\n") == ["\ufffd"]
