from typing import Literal

import pytest

from provisioner.compute import BackendConfig
from provisioner.spec import Home, load_config
from tests.spec.reading import refusal


class CloudConfig(BackendConfig):
    regions: tuple[str, ...] = ()
    project: str | None = None
    distance: Literal[1, 2] = 1


@pytest.fixture
def config(home):
    def load(text):
        (home / "config.yaml").write_text(text)
        return load_config(home / "config.yaml")

    return load


def test_home_is_the_argument_then_the_variable_then_the_usual_folders(home, monkeypatch):
    assert Home.locate("~/a") == Home(home.parent / "a/config.yaml", home.parent / "a")
    assert Home.locate() == Home(home / "config.yaml", home)
    monkeypatch.setenv("PROVISIONER_HOME", "")
    usual = Home.locate()
    assert usual.config_file.parts[-2:] == ("fleet-provisioner", "config.yaml")
    assert usual.state_dir.is_relative_to(home.parent)
    assert not usual.state_dir.exists()


def test_a_missing_config_is_empty_but_a_broken_link_is_not(home):
    path = home / "config.yaml"
    assert load_config(path).backend_names is None
    assert load_config(path).backend("cloud", CloudConfig) == CloudConfig()
    path.symlink_to("gone.yaml")
    assert "No such file" in refusal(load_config, path)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# nothing", None),
        ("backends:", None),
        ("backends: {}", ()),
        ("backends:\n  b:\n  a: {}", ("b", "a")),
        ("backends: [b, a]", ("b", "a")),
    ],
)
def test_backend_names(config, text, names):
    assert config(text).backend_names == names


def test_a_section_is_read_by_its_backends_own_type(config):
    loaded = config("backends:\n  a: {regions: north, project: 0123}\n  b:\n  c: {regions: }")
    assert loaded.backend("a", CloudConfig) == CloudConfig(regions=("north",), project="0123")
    assert loaded.backend("b", CloudConfig) == CloudConfig()
    assert loaded.backend("c", CloudConfig) == CloudConfig()


def test_a_choice_among_numbers_is_read_as_a_number(config):
    loaded = config("backends: {a: {distance: 2}, b: {distance: 3}}")
    assert loaded.backend("a", CloudConfig).distance == 2
    assert "expected 1 or 2" in refusal(loaded.backend, "b", CloudConfig)


def test_faults_in_a_section_name_the_file_and_the_line(config, home):
    loaded = config("backends:\n  a:\n  b:\n    region: north\n    endpoint: ftp://127.0.0.1")
    assert refusal(loaded.backend, "b", CloudConfig).splitlines() == [
        f"{home}/config.yaml:4: backends.b.region: unknown key; did you mean 'regions'?",
        f"{home}/config.yaml:5: backends.b.endpoint: write it as https://HOST[:PORT]",
    ]
    assert str(loaded.error("b", "no luck")) == f"{home}/config.yaml:3: backends.b: no luck"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("backend:\n  a:", ":1: backend: unknown key; did you mean 'backends'?"),
        ("backends:\n  a:\n  a:", ":3: backends: duplicate key 'a'"),
        ("backends:\n  a: yes", ":2: backends.a: expected 'key: value' lines"),
    ],
)
def test_a_bad_config_is_refused(config, text, words):
    assert words in refusal(config, text)
