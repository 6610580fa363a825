import pytest


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path_factory, monkeypatch):
    """Saved decisions go neither to the user's folder nor from one test to the next."""
    monkeypatch.setenv("SURGERY_STATE_DIR", str(tmp_path_factory.mktemp("state")))
