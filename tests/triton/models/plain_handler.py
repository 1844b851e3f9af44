def handle(data, context):
    return data and [{"got": type(row["body"]).__name__} for row in data]
