import pytest

from edgepose.boards.remote import RemoteHost
from edgepose.errors import InputError


@pytest.mark.parametrize("host", ["", "-v", "pi@", "two words", "pi@board:port", "pi:secret@board"])
def test_invalid_host_is_rejected_without_echoing_password(host):
    with pytest.raises(InputError) as caught:
        RemoteHost(host)
    assert "secret" not in str(caught.value)
