"""How `din serve` is told its adapters and its storage."""

import pytest
from typer.testing import CliRunner

from din.cli.main import app
from din.cli.serve_adapters import default_storage, parse_adapter


@pytest.mark.parametrize(
    ("source", "fields"),
    [("./a=b@c", {"path": "./a=b@c"}), ("org/a@refs/pr/1", {"id": "org/a", "revision": "refs/pr/1"})],
)
def test_a_source_is_a_folder_or_a_hub_id(source, fields):
    assert parse_adapter(f"sql={source}") == {"name": "sql", **fields}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--adapter=sql"], "NAME=SOURCE"),
        (["--adapter=../sql=org/a"], "adapters.0.name"),
        (["--adapter=sql=org/a", "--adapter=sql=org/b"], "more than once"),
        ([f"--storage={__file__}"], "takes a folder"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(options, message):
    assert message in str(CliRunner().invoke(app, ["serve", "org/model", *options]).exception)


def test_the_default_storage_is_one_folder_in_the_users_data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert default_storage("org/model") == tmp_path / "din/org--model"
    for name in ("..", ".", "/", "../absent", "x" * 300):
        assert default_storage(name).resolve().parent == tmp_path / "din"
    assert not list(tmp_path.iterdir())
