"""Sequence batching: keeps a total for each sequence."""

from collections import Counter

totals = Counter()


def handle(data, context):
    if data is None:
        return None
    sequences = [context.get_sequence_id(index) for index in range(len(data))]
    for sequence, row in zip(sequences, data, strict=True):
        totals[sequence] += int(row["body"])
    return [totals[sequence] for sequence in sequences]
