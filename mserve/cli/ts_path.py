"""`mserve ts-path`."""

import argparse

from mserve_handlers.loader import ALIASES


def main(_: argparse.Namespace) -> int:
    print(ALIASES)
    return 0
