"""Model files. Each reader gives a Graph, so nothing after it knows where a model came from."""
