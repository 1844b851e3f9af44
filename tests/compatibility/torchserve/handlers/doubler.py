"""Takes the bare items that a request envelope unwraps."""


def double(item):
    if isinstance(item, (bytes, bytearray)):
        return item.decode() * 2
    if isinstance(item, dict):
        return double(item["data"])
    return [double(x) for x in item] if isinstance(item, list) else item * 2


def handle(data, context):
    if data is None:
        return None
    return [double(item) for item in data]
