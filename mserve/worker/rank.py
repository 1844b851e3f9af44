"""What torchrun runs for each rank. See `mserve.worker.ranks`."""

import os
import sys

from mserve import wire
from mserve.black_box import BlackBoxWriter
from mserve.worker.channel import Channel
from mserve.worker.main import work
from mserve.worker.ranks import join

if __name__ == "__main__":
    channel_fd, black_box_fd = join(sys.argv[1])
    os._exit(work(Channel(channel_fd, wire.ToWorker), None, BlackBoxWriter(black_box_fd)))
