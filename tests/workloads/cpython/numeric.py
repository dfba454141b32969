"""A numpy job of so many seconds, with parts of clearly different weights."""

import sys
import time

import numpy

values = numpy.random.default_rng(1).random(50_000)
square = values[:10_000].reshape(100, 100)
end = time.thread_time() + float(sys.argv[1])
while time.thread_time() < end:
    numpy.sort(values)
    numpy.unique(values.round(3))
    numpy.linalg.inv(square)
    numpy.fft.fft(values)
    numpy.histogram(values, 100)
    numpy.median(values)
    numpy.cumsum(values)
    numpy.gradient(values)
    numpy.apply_along_axis(numpy.std, 1, square)
