"""Tensor parallelism in miniature: every rank adds its share, over gloo."""

import os

import torch
import torch.distributed as dist


class AllReduce:
    def initialize(self, context):
        if context.model_yaml_config.get("failingRank") == int(os.environ["RANK"]):
            raise FileNotFoundError("this rank has no shard")
        dist.init_process_group("gloo")

    def handle(self, data, context):
        if data[0]["body"] == b"crash" and dist.get_rank() == 1:
            os._exit(3)
        share = torch.tensor([len(row["body"]) * (dist.get_rank() + 1) for row in data])
        dist.all_reduce(share)
        return share.tolist()
