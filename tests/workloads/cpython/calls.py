"""Known calls of every kind. Each comment with an @ names a line for the tests."""

import asyncio
import hashlib
import os
import threading
import time
from typing import Iterator


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(5000): pass  # noqa: E701 @spin


def heavy() -> None:
    spin(0.07)  # @heavy


def light() -> None:
    spin(0.03)  # @light


def split() -> None:
    for _ in range(7):
        heavy()  # @split-heavy
        light()  # @split-light


def numbers() -> Iterator[int]:
    yield 1
    spin(0.05)  # @numbers
    yield 2


def relay() -> Iterator[int]:
    yield from numbers()  # @relay


async def inner() -> None:
    await asyncio.sleep(0)
    spin(0.05)  # @inner


async def outer() -> None:
    await inner()  # @outer


def key(_: int) -> int:
    spin(0.05)  # @key
    return 0


def digest() -> None:
    """The interpreter lets go of the GIL for this."""
    data = bytes(1 << 20)
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        hashlib.sha512(data)  # @digest


def rival() -> None:
    spin(0.1)  # @rival


def threads() -> None:
    both = [threading.Thread(target=digest), threading.Thread(target=rival)]
    for thread in both:
        thread.start()
    spin(0.05)
    for thread in both:
        thread.join()


def worker() -> None:
    spin(0.05)  # @worker
    os._exit(0)


def größe_測定() -> None:
    spin(0.05)  # @unicode


class Thing:
    def __init__(self, seconds: float) -> None:
        if seconds:
            spin(seconds)  # @init


def bottom() -> None:
    spin(0.05)  # @bottom


def descend(depth: int) -> None:
    if depth:
        descend(depth - 1)  # @descend
    else:
        bottom()  # @descend-end


def main() -> None:
    split()  # @main-split
    list(relay())  # @main-relay
    asyncio.run(outer())
    sorted([1], key=key)  # @main-key
    threads()
    if os.fork() == 0:
        worker()  # @main-worker
    os.wait()
    größe_測定()  # @main-unicode
    for seconds in [0.0] * 5000 + [0.05]:
        Thing(seconds)  # @main-init
    descend(99)


main()  # @module
