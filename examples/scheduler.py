#!/usr/bin/env python3
"""A whole scheduler: it asks claimant where each waiting pod fits, and has it bound there.

It takes the pods whose schedulerName is "example". Pods with the same label "group" are placed
together, once "group-size" of them exist. Run `kubectl proxy` and claimant with `--api-listen` first.
"""

import argparse
import json
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

WAITING = "/api/v1/pods?fieldSelector=spec.schedulerName%3Dexample,spec.nodeName%3D"


def call(url: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, {"Content-Type": "application/json"}), timeout=60) as reply:
            return json.load(reply)
    except HTTPError as refusal:  # Its body has a reason and a message.
        return json.load(refusal)


def complete_groups(kubernetes: str) -> list[list[dict[str, str]]]:
    groups: dict[tuple[str, str, str], list[dict[str, str]]] = {}
    for pod in call(kubernetes + WAITING).get("items", []):
        meta, labels = pod["metadata"], pod["metadata"].get("labels", {})
        key = (meta["namespace"], labels.get("group", meta["uid"]), labels.get("group-size", "1"))
        groups.setdefault(key, []).append({field: meta[field] for field in ("namespace", "name", "uid")})
    return [pods for (_, _, size), pods in groups.items() if size.isdecimal() and len(pods) >= int(size)]


def schedule(claimant: str, pods: list[dict[str, str]]) -> str:
    fit = call(claimant + "/v1/fit", {"pods": pods, "limit": 1})
    if not fit.get("fits"):
        return fit["message"]
    placed = [pod | {"node": answer["node"]} for pod, answer in zip(pods, fit["pods"])]
    bind = call(claimant + "/v1/bind", {"pods": placed})
    return "bound to " + ", ".join(pod["node"] for pod in placed) if bind.get("bound") else bind["message"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubernetes", default="http://127.0.0.1:8001", help="where kubectl proxy listens")
    parser.add_argument("--claimant", default="http://127.0.0.1:8444", help="claimant's --api-listen")
    args = parser.parse_args()
    while True:
        try:
            for group in complete_groups(args.kubernetes):
                print(*(pod["name"] for pod in group), "-", schedule(args.claimant, group), flush=True)
        except OSError as error:
            print("will try again:", error, flush=True)
        time.sleep(1)
