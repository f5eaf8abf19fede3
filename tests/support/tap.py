"""A tap that prints what `script.json` in its folder says, and notes how it was called."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("config", "catalog", "properties", "state"):
    parser.add_argument(f"--{flag}")
parser.add_argument("--discover", action="store_true")
given = vars(parser.parse_args())
script = json.loads(Path("script.json").read_text())

call = {name: Path(path).read_text() for name, path in given.items() if isinstance(path, str)}
with Path("calls.jsonl").open("a") as calls:
    print(json.dumps(call | {"arguments": sys.argv, "pid": os.getpid()}), file=calls)
if given["discover"]:
    print(json.dumps({"streams": script["streams"]}))
    sys.exit()
if "renews" in script:
    Path(given["config"]).write_text(json.dumps(script["renews"]))
print(*script["lines"], sep="\n", flush=True)
time.sleep(script.get("sleeps", 0))
if script.get("fails"):
    sys.exit(f"CRITICAL cannot log in with {call['config']}")
