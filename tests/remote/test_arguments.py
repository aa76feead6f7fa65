import pytest

from tests.support.cli import invoke


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["exec", "train"], "Missing argument"),
        (["exec", "train", "--ranks", "2-1", "true"], "'2-1' is neither a rank nor a range"),
        (["exec", "train", "--ranks", "0,", "true"], "'' is neither a rank nor a range"),
        (["exec", "train", "--ranks", "0-9999999999", "true"], "neither a rank nor a range"),
        (["exec", "train", "--timeout", "soon", "true"], "--timeout: "),
        (["exec", "train", "--timeout", "0", "true"], "--timeout: it must be more than 0"),
        (["exec", "train", "true"], "train"),
        (["ssh", "train"], "train"),
    ],
)
def test_bad_arguments_are_named(args, words):
    run = invoke(*args)
    assert run.code == 2
    assert words in run.err
