#!/usr/bin/env python3
"""A word count's mapper: each word of each line, with a count of 1."""

import re
import sys

lines = 0
for line in sys.stdin:
    lines += 1
    sys.stdout.writelines(f"{word}\t1\n" for word in re.findall(r"\w+", line.lower()))
print(f"reporter:counter:words,lines,{lines}", file=sys.stderr)
