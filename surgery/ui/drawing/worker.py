"""The layout subprocess: a line of JSON with DOT comes in, and one with Graphviz's plain format goes out.

It runs as a script and imports nothing of surgery, so that it starts quickly.
"""

import json
import signal
import sys


def serve() -> None:
    import pygraphviz

    # Interrupting a cell signals the kernel's whole process group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(json.dumps("ready"), flush=True)
    for line in sys.stdin:
        graph = pygraphviz.AGraph(string=json.loads(line))
        print(json.dumps(graph.draw(format="plain", prog="dot").decode()), flush=True)
        graph.close()


if __name__ == "__main__":
    serve()
