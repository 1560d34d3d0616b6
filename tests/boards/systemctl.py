"""Stands in for `systemctl --user`, which needs a booted system. `restart` really runs the unit's command."""

import os
import re
import shlex
import socket
import subprocess
import sys
import uuid
from pathlib import Path

home = Path.home()
with (home / "systemctl.log").open("a") as log:
    print(*sys.argv[1:], file=log)
if "restart" in sys.argv:
    unit = (home / ".config/systemd/user/edgepose.service").read_text()
    command = [word.replace("%h", str(home)) for word in shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1])]
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(f"\0{name}")
        environment = {**os.environ, "NOTIFY_SOCKET": f"@{name}"}
        subprocess.run(command, cwd=home, env=environment, capture_output=True, check=False)
        try:
            assert b"READY=1" in notices.recv(100, socket.MSG_DONTWAIT)
        except BlockingIOError:
            sys.exit("Job for edgepose.service failed because the control process exited with error code.")
