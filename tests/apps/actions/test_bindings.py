import pytest

from edgepose.apps.actions import Actions
from edgepose.apps.actions.bindings import Binding, expand_placeholders, read_bindings
from edgepose.errors import InputError

ON = '[[on]]\ntopic = "t"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["on", "missing"]),
        ("[[on]\n", ["not valid TOML"]),
        (f"version = 2\n{ON}", ["version", "upgrade"]),
        ('[[on]]\ngesture = "wave"', ["on[0]", "command", "topic"]),
        ('[[on]]\ncommand = "curl -u me:hunter2"', ["on[0]", "command must be a list"]),
        ('[[on]]\ncommand = ["curl -u me:hunter2"]', ["on[0].command", "each argument"]),
        ('[[on]]\ncommand = ["no-such-program"]', ["on[0].command", "no-such-program"]),
        (f'{ON}gesture = "wav"', ["on[0].gesture", "wave, fall", "'wav'"]),
        (f'{ON}event = "rep"', ["on[0].event", "repetition"]),
        (f'{ON}gestur = "wave"', ["on[0].gestur", "allowed: event, gesture"]),
        (f'{ON}gesture = "wave"\nevent = "set"', ["on[0]", "gesture goes only with"]),
        ('[[on]]\ntopic = "home/#"', ["topic", "wildcards"]),
        (f"timeout_s = 0\n{ON}", ["timeout_s", "above 0"]),
        (f"queue_size = 0\n{ON}", ["queue_size", "from 1"]),
        (ON * 201, ["1 to 200"]),
        (f'{ON}[mqtt]\npassword = "hunter2"', ["mqtt.password", "password_env"]),
        (f'{ON}[mqtt]\nhost = "mqtt://me:hunter2@localhost"', ["mqtt", "host must be"]),
        (f"{ON}[mqtt]\nport = 70000", ["port", "65535"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_invalid_bindings_error_names_file_and_key(tmp_path, text, words):
    (path := tmp_path / "bindings.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        read_bindings(path, {"gesture": ["wave", "fall"]})
    assert all(word in str(caught.value) for word in [str(path), *words]), caught.value
    assert "hunter2" not in str(caught.value)


def test_bindings_accept_bom_and_crlf(tmp_path):
    (path := tmp_path / "bindings.toml").write_bytes(b"\xef\xbb\xbf" + ON.replace("\n", "\r\n").encode())
    assert read_bindings(path).on == (Binding(topic="t"),)


def test_unset_password_variable_error_omits_its_name(tmp_path):
    (path := tmp_path / "bindings.toml").write_text(f'{ON}[mqtt]\nusername = "me"\npassword_env = "hunter2"')
    with pytest.raises(InputError, match="password_env") as caught:
        Actions(path)
    assert "hunter2" not in str(caught.value)


def test_binding_requires_all_filters_to_match():
    record = {"event": "gesture", "gesture": "wave", "side": "left"}
    assert Binding(topic="t").matches(record)
    assert Binding(topic="t", gesture="wave", side="left").matches(record)
    assert not Binding(topic="t", gesture="wave", side="right").matches(record)
    assert not Binding(topic="t", exercise="squat").matches(record)


def test_placeholders_expand_in_one_pass():
    record = {"source": "{count}", "count": 3, "id": None}
    assert expand_placeholders('{"n": {count}} {source} [{id}] {other}', record) == '{"n": 3} {count} [] {other}'
