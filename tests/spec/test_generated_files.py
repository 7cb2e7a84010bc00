import pytest

from din.spec.generate import generated_files


@pytest.mark.parametrize("path", generated_files(), ids=str)
def test_it_is_up_to_date(path, pytestconfig):
    assert (pytestconfig.rootpath / path).read_text("utf-8") == generated_files()[path], "run `make generate`"
