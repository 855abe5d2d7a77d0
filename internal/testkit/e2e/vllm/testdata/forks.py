"""Answers each line of JSON on standard input with one, from a fork that has the imports done."""

import json
import os
import sys
import traceback

# Whatever the engines print goes to standard error.
answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


def serve(work):
    """Call work with each question's fields. What it raises becomes the answer's error."""
    for line in sys.stdin:
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                print(json.dumps({"error": "the process died"}), file=answers)
            continue
        try:
            answer = work(**json.loads(line)) or {}
        except BaseException:  # noqa: BLE001 - a fork must not return into the loop
            answer = {"error": traceback.format_exc()}
        sys.stdout.flush()
        sys.stderr.flush()
        print(json.dumps(answer), file=answers)
        os._exit(0)
