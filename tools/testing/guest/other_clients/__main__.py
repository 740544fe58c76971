# SPDX-License-Identifier: GPL-2.0
"""Connects with one client, and answers each line of JSON, a call, with its result."""

import importlib
import json
import os
import sys

from .client import Target

# Whatever a client prints must not be taken for an answer.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
client = importlib.import_module(f".{sys.argv[1]}", __package__).Client(Target(*sys.argv[2:]))
for line in sys.stdin:
    method, *arguments = json.loads(line)
    print(json.dumps(getattr(client, method)(*arguments)), file=answers, flush=True)
