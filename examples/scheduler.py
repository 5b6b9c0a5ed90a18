#!/usr/bin/env python3
"""A whole scheduler: it asks claimant where each waiting pod fits, and has it bound there.

It takes the pods whose schedulerName is "example", and places the groups of docs/groups.md together.
Run `kubectl proxy` and claimant with `--api-listen` first.
"""

import argparse
import json
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

WAITING = "/api/v1/pods?fieldSelector=spec.schedulerName%3Dexample,spec.nodeName%3D"
SIZE = "claimant/group-size"
GROUP_ANNOTATIONS = {SIZE, "claimant/required-topology", "claimant/preferred-topology"}


def call(url: str, body: Json | None = None) -> Json:
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, {"Content-Type": "application/json"}), timeout=60) as reply:
            return json.load(reply)
    except HTTPError as refusal:  # Its body has a reason and a message.
        return json.load(refusal)


def group_of(pod: Json) -> tuple[str, str]:
    meta = pod["metadata"]
    if name := pod["spec"].get("schedulingGroup", {}).get("podGroupName"):
        return "PodGroup", name
    if not GROUP_ANNOTATIONS & meta.get("annotations", {}).keys():
        return "Pod", meta["name"]
    if name := meta.get("labels", {}).get("claimant/group"):
        return "label", name
    controllers = (owner for owner in meta.get("ownerReferences", []) if owner.get("controller"))
    return next(((owner["kind"], owner["name"]) for owner in controllers), ("Pod", meta["name"]))


def waiting_groups(kubernetes: str) -> list[list[Json]]:
    """Only the members that wait. `fit` counts those that run, and says if any are missing."""
    pods = call(kubernetes + WAITING).get("items", [])
    pods.sort(key=lambda pod: (-pod["spec"].get("priority", 0), pod["metadata"]["creationTimestamp"]))
    groups: dict[tuple[str, tuple[str, str]], list[Json]] = {}
    for pod in pods:
        if "deletionTimestamp" not in pod["metadata"]:
            groups.setdefault((pod["metadata"]["namespace"], group_of(pod)), []).append(pod)
    return list(groups.values())


def schedule(claimant: str, pods: list[Json]) -> str:
    names = [{field: pod["metadata"][field] for field in ("namespace", "name", "uid")} for pod in pods]
    fit = call(claimant + "/v1/fit", {"pods": names, "limit": 1})
    if not fit.get("fits"):
        # More pods may wait than the group needs. The others then follow in later rounds.
        size = pods[0]["metadata"].get("annotations", {}).get(SIZE, "")
        has_spares = size.isdecimal() and 0 < int(size) < len(pods) and fit["reason"] != "InvalidGroup"
        return schedule(claimant, pods[: int(size)]) if has_spares else fit["message"]
    unchecked = {field for answer in fit["pods"] for field in answer["unchecked"]}
    if unchecked:
        return "left alone, since nothing has checked " + ", ".join(sorted(unchecked))
    placed = [name | {"node": answer["node"]} for name, answer in zip(names, fit["pods"])]
    bind = call(claimant + "/v1/bind", {"pods": placed})
    return "bound to " + ", ".join(pod["node"] for pod in placed) if bind.get("bound") else bind["message"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubernetes", default="http://127.0.0.1:8001", help="where kubectl proxy listens")
    parser.add_argument("--claimant", default="http://127.0.0.1:8444", help="claimant's --api-listen")
    args = parser.parse_args()
    while True:
        try:
            for group in waiting_groups(args.kubernetes):
                print(*(pod["metadata"]["name"] for pod in group), "-", schedule(args.claimant, group), flush=True)
        except OSError as error:
            print("will try again:", error, flush=True)
        time.sleep(1)
