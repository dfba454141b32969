"""Keeps the page with the name of the type of code objects unmapped, as it is after a fork."""

import ctypes
import mmap
import time
import types

NAME_IN_TYPE = 24


def spin() -> None:
    name = ctypes.c_uint64.from_address(id(types.CodeType) + NAME_IN_TYPE).value
    page, advise = ctypes.c_void_p(name & -mmap.PAGESIZE), ctypes.CDLL(None).madvise
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        advise(page, mmap.PAGESIZE, mmap.MADV_DONTNEED)
        for _ in range(50_000):
            pass


spin()
