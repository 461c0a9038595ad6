import pytest

from support.wandb_server import serving


@pytest.fixture
def service(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # `wandb sync` writes its own log there.
    with serving() as service:
        settings = {"WANDB_MODE": "online", "WANDB_BASE_URL": service.url, "WANDB_API_KEY": "0" * 40}
        settings |= {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")}
        for name, value in (settings | {"NETRC": str(tmp_path / "netrc")}).items():
            monkeypatch.setenv(name, value)
        yield service
