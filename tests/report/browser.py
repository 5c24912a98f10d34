"""Headless Chromium, driven through a pipe by its DevTools protocol. It can resolve no host."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --disable-sync
    --disable-background-networking --disable-component-update --disable-breakpad --remote-debugging-pipe
"""


class Browser:
    def __init__(self, commands, answers):
        self._commands = commands
        self._answers = answers
        self._unread = b""
        self._calls = 0
        self.events = []
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def _next(self):
        while b"\0" not in self._unread:
            block = self._answers.read(1 << 16)
            assert block, "Chromium has stopped"
            self._unread += block
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._calls += 1
        self._commands.write(
            json.dumps({"id": self._calls, "method": method, "params": params, **self._session}).encode()
        )
        self._commands.write(b"\0")
        while (message := self._next()).get("id") != self._calls:
            pass
        return message["result"]

    def open(self, path, width):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._next()

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]


@contextmanager
def chromium(profile):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    # It takes commands on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh", program, *FLAGS.split()]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)  # as root it starts no other way
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Browser(process.stdin, process.stdout)
        finally:
            process.terminate()
