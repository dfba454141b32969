"""Compiles new functions for ever. Each has its number in its name, its file and its line."""

import itertools

for number in itertools.count():
    tag = f"{number:07}"
    source = "\n" * (number % 50) + f"def made_{tag}(): sum(range(25_000))\nmade_{tag}()"
    scope: dict[str, object] = {}
    exec(compile(source, f"<source {tag:907}>", "exec"), scope)
    # Some outlive their samples, and the others' addresses are used again at once.
    if number % 2:
        scope.clear()
