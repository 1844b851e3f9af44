"""How Ray's proxy chooses a replica."""

import random

from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica


class ShorterQueue(FIFOMixin, RequestRouter):
    """Offers two replicas at random, of which Ray takes the less busy.

    Ray's own router first fills the replicas on the proxy's node. Ours accept a whole queue, so as
    to form batches, and other nodes would stay idle until that queue was full.
    """

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        pair = random.sample(candidate_replicas, min(2, len(candidate_replicas)))
        return [pair] if pair else []
