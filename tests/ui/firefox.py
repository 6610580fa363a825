"""The system's Firefox over WebDriver BiDi, with real mouse and key events. Playwright drives only its own build."""

import contextlib
import itertools
import json
import os
import shutil
import time
from subprocess import DEVNULL, Popen

from websockets.sync.client import connect

from tests.ui.jupyter import PATIENCE, free_port, stop_family

FIREFOX = os.environ.get("SURGERY_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
ENTER, ESCAPE = "\ue007", "\ue00c"


@contextlib.contextmanager
def firefox(home):
    """One tab. Its downloads go to `home`/downloads."""
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(home / "downloads"),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,  # No name resolves, so a page that needs anything but its own server fails.
        "network.proxy.type": 0,
        "ui.prefersReducedMotion": 1,
    }
    for folder in ("profile", "downloads"):
        (home / folder).mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (home / "profile/user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--profile", home / "profile", f"--remote-debugging-port={(port := free_port())}"]
    process = Popen(command, env=os.environ | {"HOME": str(home)}, stdout=DEVNULL, stderr=DEVNULL)
    try:
        until(lambda: (home / "profile/WebDriverBiDiServer.json").exists(), "Firefox to start")
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=PATIENCE) as socket:
            yield Tab(socket)
    finally:
        stop_family(process)


def until(test, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := test()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.1)
    return found


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]  # The first tab has no focus.
        self._call("browsingContext.setViewport", context=self._context, viewport={"width": 1500, "height": 950})

    def go_to(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._context}
        answer = self._call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"]

    def wait_for(self, selector, text="", shown=True):
        """The first element that matches and holds the text."""
        fits = f"each.textContent.includes({text!r})" + " && each.getClientRects().length" * shown
        find = f"[...document.querySelectorAll({selector!r})].find((each) => {fits})"
        return {"sharedId": until(lambda: self.evaluate(find).get("sharedId"), f"{selector} {text}")}

    def click(self, selector):
        origin = {"type": "element", "element": self.wait_for(selector)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._perform("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, keys):
        self._perform("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def choose_file(self, selector, file):
        chooser = self.wait_for(selector, shown=False)
        self._call("input.setFiles", context=self._context, element=chooser, files=[str(file)])

    def _perform(self, kind, actions):
        self._call(
            "input.performActions", context=self._context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": (sent := next(self._ids)), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != sent:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message["message"]
        return message["result"]
