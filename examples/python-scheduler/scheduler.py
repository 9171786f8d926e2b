"""A small Kubernetes scheduler that leaves everything about volumes to Moorage.

It follows pods and nodes through ResourceService, asks PlacementService where each pod's volumes
fit and has it bind them, and then creates the pod's Binding with kubectl. It looks at volumes and
cordons only: not at CPU, memory, taints, affinity or scheduling gates.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import random
import subprocess
from collections.abc import AsyncIterator

import grpc

from moorage.gateway.v1.resource_service_pb2 import Resource, WatchRequest
from moorage.gateway.v1.resource_service_pb2_grpc import ResourceServiceStub
from moorage.meta.v1 import meta_pb2 as meta
from moorage.volumecache.v1 import placement_service_pb2 as calls
from moorage.volumecache.v1.placement_pb2 import PodSource, Reservation
from moorage.volumecache.v1.placement_service_pb2_grpc import PlacementServiceStub

# In seconds. Bind has no deadline here, as the service ends it after ten minutes.
CALL_DEADLINE = 30.0
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 10.0

log = logging.getLogger("scheduler")


class NotPlacedError(Exception):
    """The pod cannot be placed now. A later try may succeed."""


class Scheduler:
    """Places the pods that have `name` as their `spec.schedulerName`."""

    def __init__(self, channel: grpc.aio.Channel, name: str) -> None:
        self.resources = ResourceServiceStub(channel)
        self.placement = PlacementServiceStub(channel)
        self.name = name
        self.nodes: list[str] = []
        # One pod chooses at a time, so that each sees what those before it have reserved.
        self.choosing = asyncio.Lock()

    async def run(self) -> None:
        """Schedule until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.follow_nodes())
            # A pod leaves this filter when it gets a node, which arrives as a deletion.
            unplaced = f"spec.schedulerName={self.name},spec.nodeName="
            tasks: dict[str, asyncio.Task[None]] = {}
            async for pods in self.follow(WatchRequest(kind="Pod", field_selector=unplaced)):
                for uid in tasks.keys() - pods.keys():
                    tasks.pop(uid).cancel()
                for uid in pods.keys() - tasks.keys():
                    tasks[uid] = group.create_task(self.schedule(pods[uid]))

    async def follow_nodes(self) -> None:
        """Keep `nodes` the names of those that are not cordoned."""
        request = WatchRequest(kind="Node", field_selector="spec.unschedulable=false")
        async for nodes in self.follow(request):
            self.nodes = [node.name for node in nodes.values()]

    async def follow(self, request: WatchRequest) -> AsyncIterator[dict[str, Resource]]:
        """Yield the matching objects by UID: once they are all known, and after each change."""
        while True:
            # Every stream starts with a snapshot, so nothing is carried over from a broken one.
            objects: dict[str, Resource] = {}
            synced = False
            try:
                async for event in self.resources.Watch(request):
                    if event.type in (meta.EVENT_TYPE_ADDED, meta.EVENT_TYPE_MODIFIED):
                        objects[event.resource.uid] = event.resource
                    elif event.type == meta.EVENT_TYPE_DELETED:
                        objects.pop(event.resource.uid, None)
                    elif event.type == meta.EVENT_TYPE_SYNCED:
                        synced = True
                    if synced:
                        yield objects
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                    raise
                log.warning("the watch of %s broke: %s", request.kind, error.details())
            await asyncio.sleep(FIRST_PAUSE)

    async def schedule(self, pod: Resource) -> None:
        """Try to place one pod until that succeeds."""
        pause = FIRST_PAUSE
        while True:
            try:
                await self.place(pod)
            except NotPlacedError as error:
                log.info("%s/%s waits: %s", pod.namespace, pod.name, error)
            except grpc.aio.AioRpcError as error:
                log.info("%s/%s waits: %s", pod.namespace, pod.name, error.details())
            else:
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    async def place(self, pod: Resource) -> None:
        """Reserve a node's storage, bind the claims, and bind the pod."""
        # The pod is passed on as it came, so this program needs none of Kubernetes' types.
        if pod.HasField("protobuf"):
            source = PodSource(protobuf=pod.protobuf)
        else:
            source = PodSource(json=pod.json.decode())
        try:
            async with self.choosing:
                held = await self.reserve(source)
            await self.placement.Bind(
                calls.BindRequest(pod=source, node=held.node, token=held.token)
            )
            await asyncio.to_thread(create_binding, pod, held.node)
        except (NotPlacedError, grpc.aio.AioRpcError):
            # By UID, as a reservation may have been made even if its token never arrived.
            release = calls.ReleaseRequest(pods=[pod.uid])
            await self.placement.Release(release, timeout=CALL_DEADLINE)
            raise

    async def reserve(self, pod: PodSource) -> Reservation:
        """Hold what the pod's volumes need on one of the best nodes."""
        # To the service, no nodes would mean every node.
        if not self.nodes:
            raise NotPlacedError("no node is open to pods")
        filtered = await self.placement.Filter(
            calls.FilterRequest(pods=[pod], nodes=self.nodes, allow_unknown_nodes=True),
            timeout=CALL_DEADLINE,
        )
        fit = filtered.fits[0]
        if not fit.feasible_nodes:
            causes = (
                f"{refusal.node_count} node(s): {refusal.message}" for refusal in fit.refusals
            )
            raise NotPlacedError("; ".join(causes))

        scored = await self.placement.Score(
            calls.ScoreRequest(pods=[pod], nodes=fit.feasible_nodes), timeout=CALL_DEADLINE
        )
        ranks = scored.scores[0].ranks
        if not ranks:
            raise NotPlacedError("the nodes that fitted have just been taken")

        choice = calls.Placement(pod=pod, node=random.choice(ranks[0].nodes))
        reserved = await self.placement.Reserve(
            calls.ReserveRequest(placements=[choice]), timeout=CALL_DEADLINE
        )
        return reserved.reservations[0]


def create_binding(pod: Resource, node: str) -> None:
    """Put the pod on the node. The UID keeps a later pod of the same name from being bound."""
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
        "target": {"apiVersion": "v1", "kind": "Node", "name": node},
    }
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding"
    kubectl = subprocess.run(
        ["kubectl", "create", f"--request-timeout={CALL_DEADLINE}s", "--raw", path, "-f", "-"],
        input=json.dumps(binding),
        capture_output=True,
        text=True,
        check=False,
    )
    if kubectl.returncode != 0:
        raise NotPlacedError(kubectl.stderr.strip())
    log.info("%s/%s is placed on %s", pod.namespace, pod.name, node)


async def main() -> None:
    """Read the flags and schedule."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7470", help="the gateway, as HOST:PORT")
    parser.add_argument("--name", default="python", help="the pods' spec.schedulerName")
    flags = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    async with grpc.aio.insecure_channel(flags.server) as channel:
        await Scheduler(channel, flags.name).run()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
