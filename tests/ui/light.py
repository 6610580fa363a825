"""A notebook without Jupyter: one plain page that hosts widgets, whose "kernel" is the test's own process.

It starts in a fraction of JupyterLab's time, and has the methods of `jupyter.Notebook` that are not about Jupyter.
"""

import ast
import base64
import contextlib
import json
import threading
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from surgery.ui import bundle
from tests.ui.jupyter import new_page


class LightNotebook:
    def __init__(self, browser, **page_options):
        self.names, self.cells = {}, {}  # the kernel's variables, and the widget that each cell shows
        self.loses_messages_from_threads = False  # as Colab and ipykernel 7.0.0 do
        self._socket, self._kernel_thread, self._started = None, None, []
        self._server = serve(self._talk, "127.0.0.1", 0, process_request=_file, max_size=None, compression=None)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.page, self.errors = new_page(browser, **page_options)
        self.page.goto(f"http://127.0.0.1:{self._server.socket.getsockname()[1]}/")
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_selector("body[data-connected]", state="attached")

    def reload(self):
        self.page.reload()
        self.wait_for_kernel()

    def run(self, source, index=0):
        """Run code in a cell, and return that cell's workbench."""
        *statements, last = ast.parse(source).body
        exec(compile(ast.Module(statements, []), "<cell>", "exec"), self.names)
        widget = self.cells[index] = eval(ast.unparse(last), self.names)
        widget._repr_mimebundle_()
        widget.comm.publish_msg = lambda _kind, data, buffers, **_: self._publish(widget, data, buffers)
        self.page.evaluate("(index) => showCell(index)", index)
        return self.page.locator(f"#cell-{index} .surgery")

    def start(self, code):
        """Run code, and do not wait for it."""
        self._started.append(threading.Thread(target=exec, args=(code, self.names), daemon=True))
        self._started[-1].start()

    def ask(self, expression, before=""):
        """The value of a JSON-like expression, once the code that was started has ended."""
        while self._started:
            self._started.pop().join()
        exec(before, self.names)
        return json.loads(json.dumps(eval(expression, self.names)))

    def theme(self, name):
        self.page.evaluate("(light) => document.body.dataset.jpThemeLight = light", name == "Light")

    def clear(self):
        self.page.evaluate("clearCells()")
        while self.cells:
            self.cells.popitem()[1].close()
        self.loses_messages_from_threads = False
        self.theme("Light")

    def close(self):
        self.page.context.close()
        self._server.shutdown()

    def _publish(self, widget, data, buffers):
        is_from_thread = threading.current_thread() not in (self._kernel_thread, threading.main_thread())
        if data and not (is_from_thread and self.loses_messages_from_threads):
            self._send({"model": widget.model_id, **data}, buffers or [])

    def _send(self, message, buffers):
        with contextlib.suppress(ConnectionClosed):
            self._socket.send(json.dumps(message | {"buffers": [base64.b64encode(each).decode() for each in buffers]}))

    def _talk(self, socket):
        self._socket, self._kernel_thread = socket, threading.current_thread()
        self._send({"method": "connected", "cells": list(self.cells)}, [])
        with contextlib.suppress(ConnectionClosed):
            for message in map(json.loads, socket):
                if (widget := self.cells.get(message["cell"])) is None:
                    continue
                if message["method"] == "show":
                    self._send({"method": "show", "cell": message["cell"], "model": widget.model_id}, [])
                    widget.send_state(["_tiles", "_state", "_opened", "_serial"])
                else:
                    buffers = [memoryview(base64.b64decode(each)) for each in message["buffers"]]
                    widget.comm.handle_msg({"content": {"data": message}, "buffers": buffers})


def _file(connection, request):
    if request.path == "/kernel":
        return None
    kind, text = {
        "/workbench.js": ("text/javascript", bundle.script()),
        "/workbench.css": ("text/css", bundle.styles()),
    }.get(request.path) or ("text/html", Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    response = connection.respond(200, text)
    del response.headers["Content-Type"]
    response.headers["Content-Type"] = f"{kind}; charset=utf-8"
    return response
