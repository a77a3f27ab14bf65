#!/usr/bin/env python3
"""Write the Grafana dashboards beside this file, from their definitions in source/."""

import argparse
import json
import sys
from pathlib import Path

from source import cluster, fleet, offenders, replication

DASHBOARDS = {
    "fleet.json": fleet.build,
    "cluster.json": cluster.build,
    "replication.json": replication.build,
    "offenders.json": offenders.build,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; exit 1 if a file is stale"
    )
    check: bool = parser.parse_args().check

    status = 0
    for name, build in DASHBOARDS.items():
        path = Path(__file__).resolve().with_name(name)
        wanted = (json.dumps(build(), indent=2) + "\n").encode()
        if path.exists() and path.read_bytes() == wanted:
            continue
        if check:
            print(f"{path} is stale: run dashboards/generate.py", file=sys.stderr)
            status = 1
        else:
            path.write_bytes(wanted)
            print(f"wrote {path}")
    return status


if __name__ == "__main__":
    sys.exit(main())
