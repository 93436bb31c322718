import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import funnel
from funnel.cli.app import main
from funnel.studies.demo import campaign

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def formulas():
    return [
        "opened ~ channel + log1p(emails_opened_last_year)",
        "applied ~ offer_rate + age + income",
        "bought ~ income + years_as_customer",
    ]


@pytest.fixture(scope="session")
def leads():
    return campaign(6000, seed=3)


@pytest.fixture(scope="session")
def model(leads, formulas):
    return funnel.fit(leads, formulas, id="customer_id", method="ml")


@pytest.fixture(scope="session")
def public_data():
    """A path in the folder of public tables that the project does not ship."""
    folder = Path(os.environ.get("FUNNEL_DATA", Path(__file__).parents[2] / "shared"))

    def path(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in FUNNEL_DATA")
        return folder / name

    return path


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """The command, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["funnel", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return command
