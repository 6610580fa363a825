"""From a graph to positioned boxes and curves. Nothing here knows the editor or the widget."""
