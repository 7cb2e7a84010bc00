"""What the Hub's client says is shown without its secrets."""

import pytest

from din.errors import DinError
from din.execution.hub_client import explaining_hub_errors


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (
            OSError("500 for url 'https://cdn.test/f?Signature=secret&a=1'"),
            "500 for url 'https://cdn.test/f'",
        ),
        (DinError("https://me:secret@mirror.test/f is truncated"), "https://mirror.test/f is truncated"),
        (ValueError(repr(b"Bearer hf_\nsecret")), "Bearer ***"),
        (OSError("hf_secret has expired"), "*** has expired"),
    ],
)
def test_no_signature_password_or_token(monkeypatch, error, shown):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    with pytest.raises(DinError) as raised, explaining_hub_errors("org/model", None):
        raise error
    assert shown in str(raised.value)
    assert "secret" not in str(raised.value)
