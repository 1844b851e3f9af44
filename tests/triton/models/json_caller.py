def handle(data, context):
    return data and [context.call("scorer", row["body"]) for row in data]
