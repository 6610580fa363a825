"""The child process that holds Graphviz. It imports nothing else that is heavy, so that it starts quickly."""

import pygraphviz

from surgery.workers import serve


def lay_out(dot: str) -> str:
    """The layout of a DOT graph, in Graphviz's plain format."""
    graph = pygraphviz.AGraph(string=dot)
    try:
        return str(graph.draw(format="plain", prog="dot").decode())
    finally:
        graph.close()


if __name__ == "__main__":
    serve(lay_out)
