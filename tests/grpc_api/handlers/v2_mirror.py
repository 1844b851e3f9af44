"""Speaks KServe v2 JSON itself: each input comes back as an output, in rows."""


def handle(rows, context):
    if rows is None:
        return None
    return [{"outputs": [t | {"data": [t["data"]]} for t in row["body"]["inputs"]]} for row in rows]
