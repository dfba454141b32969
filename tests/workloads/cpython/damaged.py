"""Damages its own frames and names while C code runs, and mends them again. For Python 3.13."""

import ctypes
import hashlib
import random
import sys
import time

DATA = bytes(1 << 20)
FRAME_IN_OBJECT, CODE_IN_FRAME, PREVIOUS_IN_FRAME, POSITION_IN_FRAME, LENGTH = 24, 0, 8, 56, 16


def word(address: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(address)


def with_value(place: ctypes.c_uint64, value: int, seconds: float = 0.1) -> None:
    end, old = time.thread_time() + seconds, place.value
    while time.thread_time() < end:
        place.value = value
        hashlib.sha512(DATA)
        place.value = old


def own_frame() -> int:
    return word(id(sys._getframe(1)) + FRAME_IN_OBJECT).value


def cycle() -> None:
    with_value(word(own_frame() + PREVIOUS_IN_FRAME), own_frame())


def no_code() -> None:
    with_value(word(own_frame() + CODE_IN_FRAME), id(DATA))


def far_position() -> None:
    with_value(word(own_frame() + POSITION_IN_FRAME), 1 << 40)


def absurd_name() -> None:
    length = word(id(absurd_name.__code__.co_qualname) + LENGTH)
    old, length.value = length.value, 1 << 60
    with_value(ctypes.c_uint64(), 0)
    length.value = old


def noise() -> None:
    chance, frame = random.Random(1), own_frame()
    for _ in range(100):
        near = chance.choice([0, id(DATA), id(noise.__code__), id(sys), id(chance), 1 << 63])
        field = chance.choice([CODE_IN_FRAME, PREVIOUS_IN_FRAME])
        with_value(word(frame + field), near + chance.randrange(8, 4096), 0.001)


with_value(ctypes.c_uint64(), 0)
for damage in cycle, no_code, far_position, absurd_name, noise:
    damage()
