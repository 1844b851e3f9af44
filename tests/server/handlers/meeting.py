"""An async handler whose requests answer only once enough of them are inside it together."""

import asyncio


class Meeting:
    def initialize(self, context):
        self.inside = 0
        self.full = asyncio.Event()

    async def handle(self, data, context):
        ask = data[0]["body"]
        if "quorum" not in ask:
            return [self.inside]
        self.inside += 1
        try:
            if self.inside >= ask["quorum"]:
                self.full.set()
            await self.full.wait()
        finally:
            self.inside -= 1
        return [context.get_request_header(0, "X-Name")]
