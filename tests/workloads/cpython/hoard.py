"""Waits for half a second in one function, and takes 128 MiB in another."""

import time


def waits() -> None:
    time.sleep(0.025)


def grows() -> bytes:
    return b"x" * (32 << 20)


for _ in range(100):
    time.sleep(0.002)
kept = [grows() for _ in range(4)]
for _ in range(20):
    waits()
time.sleep(0.1)
