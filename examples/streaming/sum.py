#!/usr/bin/env python3
"""A word count's combiner and reducer: the sum of each key's values."""

import sys
from itertools import groupby

pairs = (line.split("\t") for line in sys.stdin)
for key, own in groupby(pairs, key=lambda pair: pair[0]):
    sys.stdout.write(f"{key}\t{sum(int(count) for _, count in own)}\n")
