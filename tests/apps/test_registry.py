import pytest

from edgepose.apps.actions.bindings import read_bindings
from edgepose.apps.registry import APPS
from tests.support import run_cli


@pytest.mark.parametrize("app", APPS, ids=lambda app: app.name)
def test_app_has_command_with_summary_and_shared_options(app):
    help_text = " ".join(run_cli(app.name, "--help").stdout.split())
    assert all(text in help_text for text in (app.summary, "SOURCE", "--events", "--bindings", "--serve"))


@pytest.mark.parametrize("kind", [kind for app in APPS for kind in app.event_kinds])
def test_binding_accepts_event_kind(tmp_path, kind):
    (tmp_path / "bindings.toml").write_text(f'[[on]]\nevent = "{kind}"\ntopic = "a"')
    assert read_bindings(tmp_path / "bindings.toml").on[0].matches({"event": kind})
