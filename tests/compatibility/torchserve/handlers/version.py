"""Named function entry points that answer with the archive's version."""


def tell(data, context):
    if data is None:
        return None
    return [context.manifest["model"]["modelVersion"]] * len(data)


def shout(data, context):
    if data is None:
        return None
    return [row["body"].decode().upper() for row in data]
